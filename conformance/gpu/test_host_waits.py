"""The calls that hold the host under emulated CUDA do so on a real GPU, and the others do not."""

import pytest

torch = pytest.importorskip("torch", reason="no GPU found: torch is not installed")

from tests.host_waits import CALLS, HOLDING  # noqa: E402

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 10**9  # about half a second


@pytest.mark.parametrize("name", CALLS)
def test_a_call_outlasts_a_busy_kernel_only_if_it_holds_the_host(name):
    CALLS[name]()  # loading its kernels and filling the allocator's cache may wait too
    torch.ones(2**24, device="cuda")  # a block for `empty_cache` to free
    torch.cuda.synchronize()
    torch.cuda._sleep(BUSY_CYCLES)
    busy = torch.cuda.current_stream().record_event()
    CALLS[name]()
    assert busy.query() == (name in HOLDING)
