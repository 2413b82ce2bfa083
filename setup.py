from glob import glob

from setuptools import find_packages, setup

setup(
    name="evhdr_ros",
    version="0.1.0",
    description="Real-time HDR video from an event camera, for ROS 2 and for recordings",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["evhdr_ros", "evhdr_ros.*"]),
    package_data={
        "evhdr_ros": ["py.typed"],
        "evhdr_ros.backends": ["probe.npz"],
        "evhdr_ros.network": ["*.safetensors"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/evhdr_ros"]),
        ("share/evhdr_ros", ["package.xml"]),
        ("share/evhdr_ros/launch", glob("launch/*.launch.py")),
        ("share/evhdr_ros/config", glob("config/*.*")),
        ("lib/evhdr_ros", ["scripts/reconstruct"]),  # the directory that `ros2 run` searches
    ],
    # Lower bounds are loose, so that pip keeps a Jetson's own PyTorch and NumPy.
    install_requires=[
        "av>=14",
        "h5py",
        "hdf5plugin",
        "lz4",
        "mcap",
        "numba>=0.57",
        "numpy>=1.21",
        "onnx>=1.14",
        "onnxruntime>=1.16",
        "pyyaml",
        "rich",
        "rosbags",
        "safetensors",
        "torch>=2.3",
        "typer",
        "zstandard",
    ],
    extras_require={
        "test": [
            "build",
            "evt3; platform_machine == 'x86_64'",
            "faery; platform_machine == 'x86_64'",
            "hypothesis",
            "mypy>=2.5,<2.6",
            "psutil",
            "pytest",
            "pytest-xdist",
            "ruff>=0.17,<0.18",
            "tensorrt-rtx; platform_machine == 'x86_64'",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["evhdr = evhdr_ros.cli:main"]},
)
