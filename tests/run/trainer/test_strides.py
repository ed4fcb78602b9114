import pytest
import torch

from pipeproof.run.engine.messages import pack, unpack
from pipeproof.run.engine.workload import TensorSpec
from pipeproof.run.trainer.strides import restrided, specs_with_strides, with_strides, writable_copy

BASE = torch.arange(24.0).view(2, 3, 4)


@pytest.mark.parametrize(
    "tensor", [BASE, BASE.mT, BASE[..., 1:3], BASE[:, :1].expand(2, 5, 4), BASE[0, 0, 0], BASE[:0]]
)
def test_values_and_strides_arrive(tensor):
    specs = specs_with_strides([TensorSpec.of(tensor)] * 2)
    for got in restrided(unpack(pack(with_strides([tensor] * 2), tensor.device), specs)):
        for copy in (got, writable_copy(got)):
            assert copy.equal(tensor) and copy.stride() == tensor.stride()


@pytest.mark.parametrize("table", [[0, 0, 0, 0], [1, 2**60, 4, 1], [1, -12, 4, 1]])
def test_the_strides_of_a_lost_or_mispaired_message_are_ignored(table):
    (got,) = restrided([BASE, torch.tensor(table)])
    assert got.equal(BASE) and got.is_contiguous()
