"""A conv as one Triton kernel that gathers its own inputs. Import it only where `devices.runs_triton` holds."""

import torch
import triton
from torch import Tensor
from triton import language as tl

# Data-centre chips multiply TensorFloat-32 so quickly that three such products, which keep all of float32's digits,
# beat one plain product. Other chips do not.
QUICK_TENSOR_CORES = ((8, 0), (9, 0), (10, 0))
ROWS = 64


@triton.jit(do_not_specialize=["count", "taps"])
def _convolve(
    features: tl.tensor,
    links: tl.tensor,
    matrix: tl.tensor,
    bias: tl.tensor,
    result: tl.tensor,
    count: int,
    taps: int,
    inputs: int,
    outputs: int,
    lowest: float,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    columns = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    chunks, sums = tl.cdiv(inputs, DEPTH), tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(taps * chunks):
        tap, channels = step // chunks, step % chunks * DEPTH + tl.arange(0, DEPTH)
        sources = tl.load(links + rows * taps + tap, rows < count, -1)[:, None]
        values = tl.load(features + sources * inputs + channels[None, :], (sources >= 0) & (channels < inputs), 0.0)
        places = (columns * taps + tap) * inputs + channels[:, None]
        weights = tl.load(matrix + places, (columns < outputs) & (channels[:, None] < inputs), 0.0)
        sums = tl.dot(values, weights, sums, input_precision=PRECISION)
    sums = tl.maximum(sums + tl.load(bias + columns, columns < outputs), lowest, tl.PropagateNan.ALL)
    tl.store(result + rows[:, None] * outputs + columns, sums, (rows[:, None] < count) & (columns < outputs))


def convolve(features: Tensor, links: Tensor, matrix: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """Row i is made from the rows `links[i]` of `features`, where -1 reads as zero. `matrix` is [out, taps in]."""
    (count, taps), inputs, outputs = links.shape, features.shape[1], len(bias)
    result, columns = features.new_empty(count, outputs), min(max(triton.next_power_of_2(outputs), 16), 64)
    quick = torch.cuda.get_device_capability(features.device) in QUICK_TENSOR_CORES
    with torch.cuda.device(features.device):
        _convolve[triton.cdiv(outputs, columns), triton.cdiv(count, ROWS)](
            *(tensor.contiguous() for tensor in (features, links, matrix, bias)),
            *(result, count, taps, inputs, outputs, 0.0 if relu else -torch.inf),
            *(ROWS, columns, 32 if inputs % 32 == 0 else 16, "tf32x3" if quick else "ieee"),
        )
    return result
