"""`check` of Calls, from the verdict to the text and the page."""

from dataclasses import replace

import pytest

from pipeproof.commands.check import check
from pipeproof.core.calls import Role
from pipeproof.core.errors import InputError
from pipeproof.core.settings import Settings
from pipeproof.render.check import check_text
from pipeproof.render.html.page import page
from pipeproof.render.html.timeline_data import timeline_data
from pipeproof.render.terminal_timeline import timeline_text
from pipeproof.render.timeline_layout import lay_out
from pipeproof.sources.subject import Subject
from pipeproof.sources.subjects import subject_of
from tests.building import crossed_sends, plan
from tests.hosts import recorded
from tests.lower.calls.test_blocking import ring


def checked(step, ranks=2, timeline=False, **settings):
    return check("step", Settings(**settings), timeline=timeline, source=recorded(step, ranks))


def training(host):
    host.writer.assign(host.tensor(1000).storage, Role.WEIGHTS)
    host.tensor(10**6, gpu=False)
    kept = [host.tensor(100) for _ in range(3 - host.rank)]
    for number, activation in enumerate(kept):
        host.writer.activation(number, 2 + number)
        host.free(activation)
    (host.recv if host.rank else host.send)(1 - host.rank, host.tensor(200 + 4 * 8))


def test_the_peak_is_of_what_the_gpu_holds_at_once():
    result = checked(training)
    assert (result.peak_bytes, result.peak_activations) == ((1300, 1232), (2, 2))
    first, second = ({k: v for k, v in peak.parts.items() if v} for peak in result.memory)
    assert first == {"weights": 1000, "activations": 300}
    assert second == {"weights": 1000, "buffers": 232}
    start = training.__code__.co_firstlineno
    lines = [(line.place.line - start, line.bytes, line.tensors) for line in result.memory[0].lines]
    assert lines == [(1, 1000, 1), (3, 300, 3)]
    assert "leaves out" in check_text(result) and f"step.py:{start + 3}" in page(result)
    assert "weights" not in result.not_checked


def test_with_no_gpu_every_tensor_counts():
    def step(host):
        host.collective(host.tensor(64, gpu=False))

    assert checked(step).peak_bytes == (64, 64)


@pytest.mark.parametrize(
    ("forced", "waits_first", "is_noted"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_an_ok_says_that_a_buffer_is_freed_under_its_send(forced, waits_first, is_noted):
    def step(host):
        tensor = host.tensor()
        rows = (host.irecv if host.rank else host.isend)(1 - host.rank, tensor)
        host.wait(rows if waits_first else [])
        host.free(tensor, forced)
        host.wait(rows)

    result = checked(step)
    words = f"1 send before its wait(), first at step.py:{step.__code__.co_firstlineno + 4}."
    assert result.verdict == "ok"
    assert [words in note for note in result.notes if "`.data =`" in note] == [True] * is_noted


@pytest.mark.parametrize(("limit", "ranks"), [(1300, None), (1299, (0,)), (1000, (0, 1))])
def test_a_memory_limit(limit, ranks):
    result = checked(training, memory_limit=limit)
    assert [(f.kind, f.ranks) for f in result.faults] == [("memory", ranks)] * bool(ranks)
    assert result.verdict == ("fault" if ranks else "ok")


@pytest.mark.parametrize(
    ("name", "source", "settings"),
    [
        ("1f1b", None, Settings(2, 2, memory_limit=1)),
        ("step.json", crossed_sends(), Settings(first_step=True)),
    ],
)
def test_an_option_that_cannot_apply_is_refused(name, source, settings):
    with pytest.raises(InputError, match="cannot apply"):
        check(name, settings, source=source)


def test_remedies_are_checked_on_the_one_recording():
    launches = []
    given = subject_of("step", recorded(ring, 4))
    kind = replace(given.kind, at=lambda calls, *_: launches.append(1) or calls)
    (fault,) = check(Subject("step", kind), Settings()).faults
    assert "holds the host" in fault.notes[0] and "--no-first-step" in fault.notes[-2]
    assert (fault.notes[-1], launches) == ("Safe with: --machine gloo.", [1])


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({}, False),
        ({"first_step": False}, True),
        ({"first_step": False, "machine": "gloo"}, False),
        ({"machine": "blocking"}, True),
    ],
)
def test_the_first_step_is_either_checked_or_said_not_to_be(settings, left):
    result = checked(training, **settings)
    assert ("first-step" in result.not_checked) == left
    assert {"numbers", "other-paths", "pairing"} <= set(result.not_checked)


def test_the_leniency_for_headers_is_stated_and_can_be_removed():
    def step(host):
        host.send(1 - host.rank, dtype="int64")
        host.recv(1 - host.rank, dtype="int64")

    lenient, strict = (checked(step, first_step=False, buffer=size) for size in (None, 0))
    assert (lenient.verdict, lenient.buffered_headers) == ("ok", 2)
    assert "--buffer 0" in check_text(lenient)
    assert (strict.faults[0].kind, strict.buffered_headers) == ("deadlock", 0)
    assert checked(step, buffer=8).faults[0].kind == "deadlock"  # no buffer opens a link


def test_a_gap_is_never_part_of_an_ok():
    def step(host):
        host.collective()
        if host.rank:
            host.writer.gap("a CUDA graph is not emulated")

    result = checked(step)
    assert result.verdict == "unknown" and "CUDA graph" in result.notes[0]


def test_a_hazard_is_drawn_in_the_terminal_and_on_the_page():
    def step(host):
        host.collective(gradient := host.tensor(), async_op=True)
        host.compute(reads=[gradient])

    result = checked(step, timeline=True)
    picture = timeline_text(result.timeline, 100, result.faults[0]).splitlines()
    assert set("".join(picture[1 : picture.index("") - 2]).split()) == {"1", "2"}
    assert picture[-1].startswith("2 compute  [step.py:")
    (marks,) = timeline_data(result.timeline, lay_out(result.timeline), result.faults)["faults"]
    spans = [result.timeline.spans[step["span"]] for step in marks["steps"]]
    assert [span.op for span in spans] == ["collective", "compute"]


def test_a_plan_can_hang_in_its_first_step_alone():
    early = plan(
        "3RECV_F0,0F0,0SEND_F0,3F0,3B0,3SEND_B0,0RECV_B0,0B0",
        "1RECV_F0,1F0,1SEND_F0,1RECV_B0,1B0,1SEND_B0",
        "2RECV_F0,2F0,2SEND_F0,2RECV_B0,2B0,2SEND_B0",
    )
    assert check("s.csv", Settings(), source=early).verdict == "ok"
    result = check("s.csv", Settings(first_step=True), source=early)
    assert result.faults[0].steps[0].operation == "opening of communicator 0-2 (for its first recv)"
    assert result.faults[0].place.cell == 1
    assert "first-step" not in result.not_checked
