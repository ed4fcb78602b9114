from collections import Counter

from hypothesis import given

from pipeproof.check.completeness import incomplete
from pipeproof.check.listed import check_listed
from pipeproof.core.operations import OP_TYPES
from pipeproof.lower.placement import place
from pipeproof.strategies import programs, schedules, sizes


@given(sizes((2, 9), (3, 7), (1, 2), whole_rounds=True))
def test_sizes_keep_their_bounds(size):
    assert 2 <= size.pp <= size.microbatches <= 7 and size.microbatches >= 3
    assert size.microbatches % size.pp == 0


@given(schedules())
def test_schedules_are_complete(plan):
    assert not incomplete(plan)


@given(schedules(acyclic=True))
def test_acyclic_schedules_can_be_placed(plan):
    assert not place(plan, "torch").stalled_at


@given(programs(safe=True))
def test_safe_programs_are_safe(program):
    assert not check_listed(program)


def test_programs_show_every_operation_and_outcome():
    seen = Counter()

    @given(programs())
    def count(program):
        seen.update({fault.kind for fault in check_listed(program)} or {"safe"})
        seen.update({op.op for row in program.ops() for op in row})
        seen["all"] += 1

    count()
    assert {"deadlock", "mispaired", *OP_TYPES} <= set(seen)
    assert 0.3 < seen["safe"] / seen["all"] < 0.95
