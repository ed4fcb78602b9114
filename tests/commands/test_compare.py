import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeproof import api
from pipeproof.commands import choices as module
from pipeproof.commands.compare import compare
from pipeproof.core.costs import Costs
from pipeproof.core.findings import Fault
from pipeproof.core.settings import Settings
from pipeproof.sizing.given import costs_of_stages
from pipeproof.sources.model_file import BUILT_IN
from tests.cli.calling import call

DATA = Path(__file__).parents[1] / "data"
GIB = 2**30


def by_name(entries):
    return {entry.name: entry for entry in entries}


def test_step_times_and_memory_are_those_of_the_papers():
    pp, m, forward, backward = 4, 16, 3.0, 6.0
    costs = Costs((forward,), (backward,), activation_bytes=(6 * GIB,))
    ranked = by_name(compare((), Settings(pp, m), costs, chunks=(2, 3)).ranked)
    work, bubble = m * (forward + backward), (pp - 1) * (forward + backward)
    assert ranked["1f1b"].step_time == ranked["fthenb"].step_time == work + bubble
    assert ranked["zb-h1"].step_time == work + bubble / 3
    for chunks in (2, 3):
        assert ranked[f"interleaved-1f1b ({chunks} chunks)"].step_time == work + bubble / chunks
        assert ranked[f"looped-bfs ({chunks} chunks)"].peak_bytes == ranked["fthenb"].peak_bytes
    assert (ranked["fthenb"].peak_shares, ranked["fthenb"].peak_bytes) == (m, m * 6 * GIB)
    assert ranked["zb-v (2 chunks)"].peak_bytes == ranked["1f1b"].peak_bytes == pp * 6 * GIB


def test_every_schedule_does_the_same_work():
    costs = Costs((1.0, 1.0, 4.0), (2.0, 2.0, 5.0), optimizer_time=(0.5,))
    result = compare((), Settings(3, 6), costs, chunks=(1, 2, 3))
    busy = [entry.step_time * (1 - entry.bubble_share) * 3 for entry in result.ranked]
    assert busy == pytest.approx([6 * 15 + 1.5] * 15)


@given(st.lists(st.floats(0, 1e6), min_size=2, max_size=6), st.integers(1, 20))
def test_cutting_the_model_keeps_its_total_and_its_messages(shares, stages):
    costs = Costs(tuple(shares), transfer_time=(0.5,), message_bytes=(64,))
    cut = costs_of_stages(costs, len(shares), [1] * stages)
    assert cut.by_stage("forward_time", stages).sum() == pytest.approx(sum(shares), abs=1e-6)
    assert cut.by_stage("backward_time", stages).sum() == pytest.approx(2 * len(shares))
    assert (cut.transfer_time, cut.message_bytes) == ((0.5,), (64,))


def test_a_heavy_last_share_stays_at_the_end_of_the_model():
    assert costs_of_stages(Costs((2.0, 8.0)), 2, [1] * 4).forward_time == (1, 1, 4, 4)


def test_a_backward_that_is_all_weight_gradient_survives_the_cutting():
    costs = Costs(backward_time=(0.7,), weight_time=(0.7, 0.1, 0.7))
    assert compare(["looped-bfs"], Settings(3, 3), costs, chunks=(3, 7)).verdict == "ok"


@pytest.mark.parametrize(("by", "first", "second"), [("time", 0, 1), ("memory", 1, 0)])
def test_the_order_and_who_beats_whom(by, first, second):
    ranked = compare((), Settings(4, 8), Costs(transfer_time=(0.5,)), rank_by=by).ranked
    figures = {entry.name: (entry.step_time, entry.peak_shares) for entry in ranked}
    assert list(figures.values()) == sorted(figures.values(), key=lambda f: (f[first], f[second]))
    for entry in ranked:
        own = figures[entry.name]
        better = [n for n, f in figures.items() if f != own and f[0] <= own[0] and f[1] <= own[1]]
        assert entry.beaten_by == next(iter(better), None)


def test_each_schedule_is_ranked_or_left_out_with_its_reason():
    result = compare((), Settings(4, 6, comms="adjacent", machine="gloo"), memory_limit=4)
    reasons = {entry.subject: entry.reason for entry in result.left_out}
    assert sorted([*reasons, *(entry.subject for entry in result.ranked)]) == sorted(BUILT_IN)
    assert reasons["fthenb"] == "memory: it needs 6 activations on one rank, over the limit of 4"
    assert reasons["interleaved-1f1b"].startswith("refused: interleaved-1f1b needs the micro")
    assert reasons["zb-v"].startswith(("mispaired", "deadlock"))
    assert "1f1b" not in reasons  # exactly at the limit
    assert (result.verdict, result.faults) == ("ok", ())


def test_nothing_to_rank_is_a_fault():
    called = call("compare --pp 4 --microbatches 8 --activation-bytes 1GiB --memory-limit 1GiB")
    assert called.status == 1
    assert "it needs 4 GiB on one rank, over the limit of 1 GiB" in called.out


def test_a_schedule_that_could_not_be_judged_is_never_ranked(monkeypatch):
    check = module.check
    monkeypatch.setattr(module, "check", lambda *a, **k: replace(check(*a, **k), verdict="unknown"))
    result = compare(["1f1b"], Settings(2, 2))
    assert (result.verdict, result.ranked) == ("unknown", ())


def test_transfer_buffers_count_where_messages_have_a_size():
    costs = Costs(activation_bytes=(1000,), message_bytes=(1,))
    (entry,) = compare(["fthenb"], Settings(2, 1), costs).ranked
    assert entry.peak_bytes == 1002


EAGER = "compare eager-1f1b --pp 4 --microbatches 16 --activation-bytes 8.5GiB --memory-limit 80GiB"


def test_activations_alone_are_never_said_to_fit():
    called = call(EAGER)
    assert (called.status, " fit" in called.out) == (0, False)
    assert "weights" in call(f"{EAGER} --json").json["not_checked"]


def test_static_bytes_count_against_the_limit():
    called = call(f"{EAGER} --static-bytes 25.4GiB")
    assert (called.status, "it needs 84.9 GiB" in called.out) == (1, True)
    answer = call(f"{EAGER} --static-bytes 20.5GiB --json").json
    assert (answer["verdict"], answer["ranked"][0]["peak_bytes"]) == ("ok", 80 * GIB)
    assert answer["not_checked"] == ["numbers", "overheads", "first-step"]


def test_static_bytes_lie_where_the_schedule_puts_their_share():
    sizes = {"activation_bytes": "2B", "static_bytes": "100B,20B,400B"}
    ranked = by_name(api.compare("1f1b", "zb-v", pp=3, microbatches=6, **sizes).ranked)
    assert ranked["1f1b"].rank_bytes == (106, 24, 402)
    assert ranked["zb-v (2 chunks)"].rank_bytes == (256, 256, 26)


def test_ranges_are_ranked_by_time_for_each_sample():
    result = api.compare("1f1b", "fthenb", pp=4, microbatches=range(4, 13, 4), memory_limit=8)
    assert [(entry.subject, entry.size.microbatches) for entry in result.ranked] == [
        *(("1f1b", 12), ("1f1b", 8), ("fthenb", 8), ("1f1b", 4), ("fthenb", 4))
    ]
    assert [entry.sample_time for entry in result.ranked[:2]] == [3 * 15 / 12, 3 * 11 / 8]
    assert {entry.beaten_by for entry in result.ranked} == {None, "1f1b at 12"}
    assert (result.microbatches, result.microbatch_counts) == (4, (4, 8, 12))


def test_a_range_prints_one_line_for_each_schedule_and_reason():
    out = call("compare 1f1b fthenb --pp 4 --microbatches 4..16:2 --memory-limit 8").out
    assert "10 of 14 choices" in out and out.count("fused") == 2
    assert "fthenb at 10..16:2  memory: it needs 10 activations" in out


def test_seven_chunks_of_ten_layers_are_not_even():
    asked = {"pp": 4, "microbatches": 16, "chunks": (5, 7, 11)}
    assert api.compare("interleaved-1f1b", **asked).ranked[0].size.chunks == 11
    result = api.compare("interleaved-1f1b", **asked, layers=40)
    five, seven = result.ranked
    assert (five.layers, seven.layers) == ((2,) * 20, (2,) * 12 + (1,) * 16)
    assert five.step_time == pytest.approx(48 + 9 / 5) and seven.step_time > five.step_time
    assert result.left_out[0].reason == "refused: it has 44 stages, and the network 40 layers"


def test_a_longer_stage_holds_more():
    sizes = {"activation_bytes": "50B", "static_bytes": "500B", "layers": 5}
    (entry,) = api.compare("1f1b", pp=2, microbatches=4, **sizes).ranked
    assert (entry.rank_bytes, entry.peak_shares) == ((720, 440), 2.4)


def test_recompute_takes_as_long_as_check_says():
    asked = {"pp": 2, "microbatches": 4, "recompute": True}
    expected = api.check("zb-h1", **asked).timing.step_time
    assert api.compare("zb-h1", **asked).ranked[0].step_time == expected


def test_a_choice_that_fails_with_its_collectives_yields_to_the_next(monkeypatch):
    check = module.check

    def hanging_at_eight(subject, settings, *arguments, **keywords):
        result = check(subject, settings, *arguments, **keywords)
        hangs = settings.modes.dp > 1 and settings.microbatches == 8
        return (
            replace(result, verdict="fault", faults=(Fault("deadlock", ""),)) if hangs else result
        )

    monkeypatch.setattr(module, "check", hanging_at_eight)
    result = api.compare("1f1b", pp=2, microbatches=(2, 4, 8), dp=2)
    assert [entry.size.microbatches for entry in (*result.ranked, *result.left_out)] == [4, 2, 8]


def test_comparing_without_a_model_needs_no_torch():
    code = (
        "import sys; sys.modules['torch'] = None; from pipeproof import api; "
        "api.to_html(api.compare('1f1b', pp=2, microbatches=2, activation_bytes=1, static_bytes=1))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_csv_competes_at_its_own_size_only():
    same, other = (
        str(DATA / f"torch/ZBVZeroBubble_{s}_compute_comms.csv") for s in ("4_2_8", "2_2_3")
    )
    result = compare([same, other, "zb-v"], Settings(4, 8))
    assert len({(entry.step_time, entry.peak_shares) for entry in result.ranked}) == 1
    assert [entry.comms for entry in result.ranked] == ["own", "torch"]
    assert result.left_out[0].reason == "refused: it is written for pp=2, microbatches=3, chunks=2"


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("--pp 0", "at least 1"),
        ("--memory-limit 4GiB", "give --activation-bytes too"),
        ("--memory-limit nan", "must be finite"),
        ("--forward-time 1,2,3", "one for each of the 2 shares"),
        ("--transfer-time 1,2", "takes one value"),
        ("--message-bytes 1KiB", "give --activation-bytes too"),
        ("--static-bytes 1GiB", "give --activation-bytes too"),
        ("--activation-bytes 1 --static-bytes 1B,2B,3B", "one for each of the 2 shares"),
        ("--microbatches 8..4", "is empty"),
        ("--microbatches 1..9999", "beyond the limit"),
        ("--layers 0", "at least 1"),
        ("--runtime lean", "needs --model"),
        ("--model config.json --runtime fast", "unknown runtime"),
        ("--model config.json --static-bytes 1GiB", "since --model is measured"),
        ("--model config.json --activation-bytes 1GiB", "since --model is measured"),
        ("--model task.py:task --sequence-length 8", "is for --model with a Hugging Face"),
        ("--rank-by tme", "did you mean 'time'?"),
        ("--option a=b", "no subject is a framework's"),
        ("1f1c", "did you mean '1f1b'?"),
        ("programs/crossed-sends.json", "is a program"),
    ],
)
def test_a_wrong_call_is_explained(more, words, monkeypatch):
    monkeypatch.chdir(DATA)
    called = call(f"compare --pp 2 --microbatches 4 {more}")
    assert (called.status, called.out) == (2, "")
    assert words in called.err
