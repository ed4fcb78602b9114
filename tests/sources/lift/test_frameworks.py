"""Proofs of the frameworks' sources do not survive faults that are planted in them."""

import inspect

import pytest

from pipeproof.core.findings import Size
from pipeproof.core.settings import Settings
from pipeproof.formulas.expr import TRUE
from pipeproof.sources.lift.entries import lift_subject
from tests.source_mutants import judged, mutants, planted

schedules = pytest.importorskip("torch.distributed.pipelining.schedules")
ZBV = "torch:ZBVZeroBubble"


def test_a_fault_beyond_small_sizes_is_found(tmp_path):
    source = inspect.getsource(schedules.ScheduleZBVZeroBubble._calculate_single_rank_operations)
    changed = source.replace("< self._n_microbatches", "< self._n_microbatches - (rank == 9)")
    assert changed != source
    with planted(ZBV, "class Mutant:\n" + changed, tmp_path / "a.py"):
        assert judged(ZBV).faults[0].size == Size(10, 1, 2)


def test_no_mutant_is_wrongly_proved(tmp_path):
    verdicts = []
    for number, source in enumerate(mutants("torch:LoopedBFS", 2)):
        with planted("torch:LoopedBFS", source, tmp_path / f"{number}.py"):
            verdicts.append(judged("torch:LoopedBFS").verdict)
    assert "unknown" not in verdicts


def test_what_stands_in_is_listed_and_must_be_the_known_source(monkeypatch, tmp_path):
    families = lift_subject(ZBV, Settings(solver_seconds=600), TRUE)
    assert not families.stops
    assert "_PipelineScheduleRuntime._prepare_schedule_with_comms" in families.stand_ins
    (path := tmp_path / "a.py").write_text("def _add_send_recv(*_, **__):\n    return {}\n")
    names = {}
    exec(compile(path.read_text(), path, "exec"), names)
    monkeypatch.setattr(schedules, "_add_send_recv", names["_add_send_recv"])
    assert "is not that of torch" in lift_subject(ZBV, Settings(), TRUE).stops[0].what


def test_a_method_of_the_runtime_that_an_instance_replaces_is_not_taken_on_trust(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "from torch.distributed.pipelining import ScheduleLoopedBFS\n"
        "class Own(ScheduleLoopedBFS):\n"
        "    def __init__(self, stages, n_microbatches, loss_fn):\n"
        "        super().__init__(stages, n_microbatches, loss_fn)\n"
        "        if n_microbatches > 99:\n"
        "            self._step_microbatches = print\n"
    )
    (stop,) = lift_subject(f"torch:{path}:Own", Settings(solver_seconds=600), TRUE).stops
    assert ("`_step_microbatches`" in stop.what, stop.place.line) == (True, 6)
