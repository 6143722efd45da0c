"""Files of each format version still give the results that they gave when they were written.

`format_1` holds a tiny model with seeded weights, its factors with every part of a calibration, and a simulated
cloud with its detections. Never write them again.
"""

import numpy as np
from support import ROOT

from mcglm_ros import Detector


def test_format_1():
    folder = ROOT / "test" / "format_1"
    detector = Detector.load(folder / "model.safetensors", folder / "factors.safetensors", device="cpu", method="exact")
    expected = np.load(folder / "expected.npz")
    found = detector(expected["points"])
    assert detector.calibration.state.startswith("calibrated")
    for name in ("boxes", "probabilities", "covariances"):
        np.testing.assert_allclose(getattr(found, name), expected[name], rtol=2e-3, atol=1e-4)
