import pytest

from pipeproof.core.errors import InputError
from pipeproof.core.operations import Op
from pipeproof.core.program import Program


@pytest.mark.parametrize(
    ("op", "settings", "cause"),
    [
        (Op("sned"), {}, "rank 0, operation 0: unknown op 'sned'; did you mean 'send'"),
        (Op("compute"), {"order": "all"}, "unknown order 'all'"),
        (Op("compute"), {"buffer": -1}, "buffer must be 0 or more"),
    ],
)
def test_a_program_built_in_python_is_held_to_the_rules_of_a_file(op, settings, cause):
    with pytest.raises(InputError, match=cause):
        Program.from_ops([[op]], **settings)
