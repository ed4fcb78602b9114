"""PyTorch's runtime loads what `export` writes, and trains with it as a plain model trains."""

import re
from pathlib import Path

import pytest

from conformance.export.random_schedules import random_csv
from pipeproof.commands.export import export
from pipeproof.core.settings import Settings
from pipeproof.sources.model_file import BUILT_IN

torch = pytest.importorskip("torch")

from conformance.export.pytorch_training import Job, train_pipelined, train_plain  # noqa: E402

pytestmark = pytest.mark.xdist_group("export")

RANKS, MICROBATCHES = 3, 6
DATA = Path(__file__).parents[2] / "tests" / "data" / "torch"
FORMATS = ("compute_only", "compute_comms")


def sized(**more):
    return Settings(pp=RANKS, microbatches=MICROBATCHES, **more)


SAFE = {
    **{f"{name} {form}": (name, sized(), form) for name in BUILT_IN for form in FORMATS},
    "three chunks": ("interleaved-1f1b", sized(chunks=3), None),
    "adjacent transfers": ("1f1b", sized(comms="adjacent", machine="gloo"), None),
    "recorded calls": ("torch:1F1B", sized(), None),
    "overlap cells": (str(DATA / "DualPipeV_3_2_6_compute_only.csv"), Settings(), None),
    "own transfers": (str(DATA / "DualPipeV_3_2_6_compute_comms.csv"), Settings(), FORMATS[1]),
}
RANDOM = {f"random {seed}": seed for seed in range(8)}


def job_of(result, path, edit=str):
    path.write_text(edit(result.csv))
    return Job(str(path), result.format, list(map(list, result.stages)), result.size.microbatches)


def without_reduce_grad(csv):
    return re.sub(r",\d+REDUCE_GRAD", "", csv)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    calls, jobs = dict(SAFE), {}
    for name, seed in RANDOM.items():
        (folder / f"{name}.csv").write_text(random_csv(seed, RANKS))
        calls[name] = (str(folder / f"{name}.csv"), Settings(), FORMATS[seed % 2])
    for number, (name, call) in enumerate(calls.items()):
        result = export(*call)
        assert result.verdict == "ok", name
        jobs[name] = job_of(result, folder / f"{number}.csv")

    with_transfers = export("1f1b", sized(), "compute_comms")
    jobs["no REDUCE_GRAD"] = job_of(with_transfers, folder / "unscaled.csv", without_reduce_grad)
    mended = export(str(folder / "unscaled.csv"), Settings(), "compute_comms")
    jobs["REDUCE_GRAD put back"] = job_of(mended, folder / "mended.csv")

    pipelined = train_pipelined(jobs, RANKS, folder)
    return {name: (job, pipelined[name], train_plain(job)) for name, job in jobs.items()}


def departures(pipelined, plain):
    """In float64, summing micro-batches in another order moves only the last few digits."""
    assert pipelined.keys() == plain.keys()
    return [k for k in plain if not torch.allclose(pipelined[k], plain[k], rtol=1e-10, atol=1e-13)]


@pytest.mark.parametrize("name", [*SAFE, *RANDOM, "REDUCE_GRAD put back"])
def test_losses_gradients_and_weights_equal_the_plain_models(trained, name):
    _, pipelined, plain = trained[name]
    assert departures(pipelined, plain) == []


def test_a_file_without_reduce_grad_trains_wrongly_with_no_error(trained):
    _, pipelined, plain = trained["no REDUCE_GRAD"]
    name = "step 0 gradient 0.0.weight"
    assert name in departures(pipelined, plain)
    torch.testing.assert_close(pipelined[name], plain[name] * MICROBATCHES)


def test_pytorch_cannot_train_with_the_last_stages_forwards_out_of_order(tmp_path):
    csv = tmp_path / "swapped.csv"
    csv.write_text("0F1,0F0,1F1,1F0,1B0,1B1,0B0,0B1\n")
    assert [fault.kind for fault in export(str(csv), Settings()).faults] == ["numerics"]
    with pytest.raises(RuntimeError, match="when running action 1B1"):
        train_pipelined({"swapped": Job(str(csv), "compute_only", [[0, 1]], 2)}, 1, tmp_path)
