"""Builds the extension. ``FORCE_CUDA=1`` adds the CUDA kernels on a host without a GPU."""

import os
import sys
from pathlib import Path

import torch
from setuptools import Extension, find_packages, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

PROJECTS = {
    "densedet_common": "projects/Common",
    "dense_reppoints": "projects/DenseRepPoints",
    "dsfpn": "projects/DSFPN",
}
# One binary then loads on every torch from 2.10 on.
STABLE_ABI = "-DTORCH_TARGET_VERSION=0x020a000000000000"
# Turing to Blackwell; later GPUs compile the PTX when they load it.
DEFAULT_ARCHITECTURES = "7.5;8.0;8.6;9.0+PTX"


def csrc(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path("csrc").glob(pattern))


def wants_cuda() -> bool:
    if os.getenv("FORCE_CUDA") != "1":
        return torch.cuda.is_available() and CUDA_HOME is not None
    if torch.version.cuda is None:
        sys.exit("FORCE_CUDA=1 needs a CUDA build of PyTorch, and this one is CPU-only.")
    if CUDA_HOME is None:
        sys.exit("FORCE_CUDA=1 needs nvcc: install the CUDA toolkit, or set CUDA_HOME to it.")
    if not torch.cuda.is_available():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", DEFAULT_ARCHITECTURES)
    return True


def extension() -> Extension:
    cuda = wants_cuda()
    # Without the last two, the compiler won't vectorise loops with sqrt or comparisons in them.
    optimise = ["-O3", "-g0", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
    return (CUDAExtension if cuda else CppExtension)(
        "densedet_common._C",
        csrc("*.cpp", "cpu/*.cpp") + (csrc("cuda/*.cu") if cuda else []),
        depends=csrc("**/*.h", "**/*.cuh"),
        extra_compile_args={
            "cxx": [STABLE_ABI, *(["/O2"] if os.name == "nt" else optimise)],
            "nvcc": [STABLE_ABI, "-O3", "-DUSE_CUDA", "--expt-relaxed-constexpr"],
        },
        py_limited_api=True,
    )


setup(
    packages=[
        *find_packages(include=["densedet", "densedet.*"]),
        *(package for folder in PROJECTS.values() for package in find_packages(folder)),
        "densedet_configs",
    ],
    package_dir={
        "densedet": "densedet",
        "densedet_configs": "configs",
        **{name: f"{folder}/{name}" for name, folder in PROJECTS.items()},
    },
    package_data={"densedet_configs": ["*/*.yaml"]},
    ext_modules=[extension()],
    cmdclass={"build_ext": BuildExtension},
    # Without `force`, a rebuild with FORCE_CUDA=1 could reuse the CPU binary in build/.
    options={"build_ext": {"force": True}, "bdist_wheel": {"py_limited_api": "cp310"}},
)
