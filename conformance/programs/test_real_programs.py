"""Real trainers, unmodified, are checked with no false alarm.

Those that are no package run from a checkout, which PIPEPROOF_PICOTRON, PIPEPROOF_DUALPIPE or
PIPEPROOF_NANOTRON names.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from conformance.programs import inputs
from pipeproof.cli.main import main

HERE = Path(__file__).parent

pytestmark = pytest.mark.slow


@pytest.fixture
def check(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(*arguments, path=()):
        words = list(map(str, arguments))
        words.insert(words.index("--") + 1, f"PYTHONPATH={os.pathsep.join(map(str, path))}")
        capfd.readouterr()
        with pytest.raises(SystemExit):
            main(["check", "--json", "--time-limit", "550", *words])
        printed = capfd.readouterr()
        assert printed.out, printed.err
        return json.loads(printed.out)

    return run


def torchrun(ranks, *words):
    return "--", "torchrun", "--nproc-per-node", ranks, *words


def checkout(name):
    if not (folder := os.environ.get(f"PIPEPROOF_{name}")):
        pytest.skip(f"PIPEPROOF_{name} names no checkout")
    return Path(folder).resolve()


def assert_ok(result, peaks):
    assert (result["verdict"], result["faults"]) == ("ok", []), result["notes"]
    assert result["peak_activations"] == peaks
    assert min(result["peak_bytes"]) > 0


@pytest.mark.parametrize(
    ("schedule", "ranks", "peaks"), [("1F1B", 2, [2, 1]), ("Interleaved1F1B", 4, [5, 5, 3, 3])]
)
def test_torchtitan(check, tmp_path, schedule, ranks, peaks):
    inputs.for_torchtitan(tmp_path)
    train = ["-m", "torchtitan.train", "--job.config_file", "job.toml"]
    train += ["--parallelism.pipeline_parallel_degree", 2]
    train += ["--parallelism.pipeline_parallel_schedule", schedule]
    path = [inputs.packages_for("torchtitan")]
    assert_ok(check("--stand-in", "triton", *torchrun(ranks, *train), path=path), peaks)


@pytest.mark.parametrize(("ranks", "flags"), [(2, []), (4, ["--zero"])])
def test_deepspeed(check, framework, ranks, flags):
    framework("deepspeed:TrainSchedule")
    command = torchrun(ranks, HERE / "deepspeed_pipeline.py", *flags)
    result = check(*command, path=[inputs.packages_for("deepspeed")])
    assert_ok(result, sorted([2, 1] * (ranks // 2), reverse=True))


@pytest.mark.parametrize(("ranks", "tp"), [(2, 1), (4, 1), (4, 2)])
def test_megatron(check, framework, ranks, tp):
    framework("megatron:1f1b")
    result = check(*torchrun(ranks, HERE / "megatron_gpt.py", "--tp", tp))
    assert_ok(result, sorted([2, 1] * (ranks // 2), reverse=True))


@pytest.mark.parametrize(
    ("schedule", "peaks"), [("1F1B", [2, 2, 1, 1]), ("InterleavedZeroBubble", [4, 4, 4, 4])]
)
def test_pytorchs_pipelining_with_sharded_stages(check, schedule, peaks):
    assert_ok(check(*torchrun(4, HERE / "sharded_stages.py", schedule)), peaks)


@pytest.fixture
def picotron(check, tmp_path):
    def run(folder, dp=1):
        inputs.for_picotron(tmp_path, folder, pp_size=2, dp_size=dp)
        command = torchrun(2 * dp, folder / "train.py", "--config", "config.json")
        path = [inputs.packages_for("picotron")]
        return check("--stand-in", "wandb,flash_attn", *command, path=path)

    return run


@pytest.mark.parametrize(("dp", "peaks"), [(1, [2, 1]), (2, [2, 1, 2, 1])])
def test_picotron(picotron, dp, peaks):
    assert_ok(picotron(checkout("PICOTRON"), dp), peaks)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "kind"),
    [
        ("pipeline_parallel.py", "_tensors.pop(0)", "_tensors.pop()", "mispaired"),
        (
            "pipeline_parallel.py",
            "pp_rank - 1, data_loader",
            "pp_rank * 3 + 1, data_loader",
            "deadlock",
        ),
        ("pp_communications.py", "torch.cuda.synchronize()", "pass", None),
        ("pp_communications.py", ".wait()", "", None),
        ("pp_communications.py", (".wait()", "torch.cuda.synchronize()"), "", "hazard"),
    ],
)
def test_picotron_when_it_is_changed(picotron, tmp_path, file, right, wrong, kind):
    """It waits twice over, on the handles and on the device, and either is enough."""
    copy = shutil.copytree(checkout("PICOTRON"), tmp_path / "changed")
    source = copy / "picotron/pipeline_parallel" / file
    for text in (right,) if isinstance(right, str) else right:
        assert text in source.read_text()
        source.write_text(source.read_text().replace(text, wrong))
    result = picotron(copy)
    assert result["verdict"] == ("fault" if kind else "ok")
    assert kind is None or kind in {fault["kind"] for fault in result["faults"]}


@pytest.mark.parametrize("example", ["example_dualpipev.py", "example_dualpipe.py"])
def test_dualpipe(check, example):
    """The examples start their ranks themselves, and assert that their numbers are right."""
    folder = checkout("DUALPIPE")
    result = check("--ranks", 2, "--", "python", folder / "examples" / example, path=[folder])
    assert (result["verdict"], result["faults"]) == ("ok", []), result["notes"]


def test_nanotron(check, tmp_path):
    folder = checkout("NANOTRON")
    inputs.for_nanotron(tmp_path, folder)
    train = torchrun(2, folder / "run_train.py", "--config-file", "config.yaml")
    path = [folder / "src", inputs.KERNELS, inputs.packages_for("nanotron")]
    assert_ok(check("--stand-in", inputs.NANOTRON_UNUSED, *train, path=path), [2, 1])
