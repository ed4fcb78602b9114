"""What the GPU tests need of the Python at hand. This imports only the standard library."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

LEAST_PYTHON = (3, 11)
# By the name that is imported. z3 is not among them: nothing here proves.
PACKAGES = {
    **{name: name for name in ("cloudpickle", "jinja2", "msgspec", "numpy", "psutil", "scipy")},
    **{name: name for name in ("rich", "hypothesis", "pytest", "pip", "setuptools")},
    "pytest_timeout": "pytest-timeout",
}


def why_no_gpu():
    if find_spec("torch") is None:
        return "no GPU found: torch is not installed"
    import torch

    if torch.version.cuda is None:
        return f"no GPU found: torch {torch.__version__} is a build without CUDA"
    if not torch.cuda.is_available():
        return "no GPU found: torch sees no CUDA device"
    return None if torch.distributed.is_nccl_available() else "this build of torch has no NCCL"


def why_not_this_python():
    if sys.version_info < LEAST_PYTHON:
        return f"pipeproof needs Python {'.'.join(map(str, LEAST_PYTHON))} or later"
    return None


def missing_packages():
    return [package for module, package in PACKAGES.items() if _spec_of(module) is None]


def _spec_of(module):
    # Asked for pip, setuptools' finder gives up its distutils, and then cannot be imported.
    return PathFinder.find_spec(module) if module == "pip" else find_spec(module)
