from glob import glob

from setuptools import find_packages, setup

setup(
    name="mcglm_ros",
    version="0.1.0",
    description="CenterPoint LiDAR detection with a calibrated covariance on every box",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["mcglm_ros*"]),
    package_data={"mcglm_ros": ["bundled/*", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/mcglm_ros"]),
        ("share/mcglm_ros", ["package.xml"]),
        ("share/mcglm_ros/launch", glob("launch/*.py")),
        ("share/mcglm_ros/config", glob("config/*")),
        # Not a console script: those go to bin/, so that `mcglm` is on the PATH under colcon as under pip.
        ("lib/mcglm_ros", ["resource/detector"]),
    ],
    install_requires=[
        "huggingface_hub",
        "matplotlib>=3.5",
        "numba>=0.55,!=0.58.0",
        "numpy>=1.21",
        "onnx",
        "pillow",
        "pypcd4",
        "pyyaml",
        "rosbags>=0.11",
        "safetensors",
        "scipy",
        "torch>=2.6",
        "tqdm",
    ],
    extras_require={"test": ["hypothesis", "onnxruntime", "pytest"]},
    entry_points={"console_scripts": ["mcglm = mcglm_ros.cli.__main__:main"]},
    zip_safe=False,
)
