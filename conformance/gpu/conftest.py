"""Every test here needs a GPU and NCCL. With fewer GPUs than ranks, the ranks share them."""

from functools import cache

import pytest

from pipeproof.run.engine.pool import open_pool


@cache
def why_not():
    try:
        import torch
    except ImportError:
        return "no GPU found: torch is not installed"
    if torch.version.cuda is None:
        return f"no GPU found: torch {torch.__version__} is a build without CUDA"
    if not torch.cuda.is_available():
        return "no GPU found: torch sees no CUDA device"
    return None if torch.distributed.is_nccl_available() else "this build of torch has no NCCL"


@pytest.fixture(scope="session", autouse=True)
def gpu():
    if reason := why_not():
        pytest.skip(reason)


@pytest.fixture(scope="module")
def pool():
    with open_pool(4, backend="nccl") as pool:
        yield pool


def pytest_terminal_summary(terminalreporter):
    if why_not.cache_info().currsize and why_not():
        terminalreporter.write_line(f"{why_not()}, so nothing was run on NCCL", yellow=True)
