"""Runs real trainers over their schedules and modes, for a section of reports/frameworks.md.

python -m conformance.findings.trainers [NAME... | --write]

Without names, all trials are run and the section is written. Each result is kept in
build/trainers/, and --write makes the section of those that are there. picotron and nanotron are
run from the checkouts that PIPEPROOF_PICOTRON and PIPEPROOF_NANOTRON name.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from textwrap import fill

import msgspec

from conformance.programs import inputs
from conformance.releases import ROOT
from pipeproof.render.run import run_text
from pipeproof.run.result import RunResult
from pipeproof.text.files import write_text

REPORT = ROOT / "reports" / "frameworks.md"
RESULTS = ROOT / "build" / "trainers"
HEADING = "## The numbers of real trainers"
_NEXT_HEADING = "## Everything that was swept"
RELEASES = {
    "torchtitan": "torchtitan 0.2.2",
    "picotron": "picotron 59714b1",
    "nanotron": "nanotron bc845c6",
    "deepspeed": "deepspeed",
    "megatron": "megatron-core",
    "pytorch": "torch",
}


@dataclass(frozen=True)
class Trial:
    name: str  # which begins with the trainer's
    ranks: int
    settings: dict
    against: dict | None = None  # None: the same batch on one rank
    cause: str = ""  # of the fault that it shows, as read in the trainer's source

    @property
    def trainer(self):
        return self.name.partition("-")[0]

    @property
    def release(self):
        """A name without a version is that of a package in this environment."""
        name = RELEASES[self.trainer]
        return name if " " in name else f"{name} {version(name).partition('+')[0]}"


def _pipelined(schedule, **more):
    return {"pipeline_parallel_degree": 2, "pipeline_parallel_schedule": schedule, **more}


_TOKENS = (
    "`forward_backward_step` divides the summed loss by the step's tokens only where there is no "
    "pipeline; under one, it divides only the loss that it logs. Clipping hides this until the "
    "true norm falls below `max_norm`. From then on, only the pipeline clips."
)
_TIES = (
    "`TiedLayerSpec` keeps only the attributes in `tied_weight_attr` equal across stages, and the "
    "default is `weight`. On one rank the whole layer is shared, so a bias is tied there and not "
    "in a pipeline. This is a trap of the default, and naming the bias too avoids it."
)
_MICROBATCHES = (
    "`train_step` divides each micro-batch's loss by their number. `train_step_pipeline_1f1b` and "
    "`train_step_pipeline_afab` divide only the loss that they log. AdamW hides most of a scale."
)
_CONTEXT = (
    "`train.py` wraps the network in `DataParallelBucket`, which reduces over the context-parallel "
    "ranks too, only if `dp_size` is above 1. With `cp_size` 2 alone, each rank steps on its own "
    "gradient, and their weights drift apart."
)
_FROZEN = (
    "With a split backward, W starts from the points where a weight joins the path from the "
    "stage's input, and only stage 0 is exempt. After a frozen stage that input needs no gradient, "
    "so there is no such path: the stage's weights get no gradient, and nothing is raised. Nor "
    "does a weight whose result a later stage hands on without joining that path."
)
TRIALS = [
    Trial("torchtitan-1f1b", 2, _pipelined("1F1B"), cause=_TOKENS),
    Trial("torchtitan-zbv", 2, _pipelined("ZBVZeroBubble"), _pipelined("Interleaved1F1B")),
    Trial("torchtitan-dualpipe", 2, _pipelined("DualPipeV"), _pipelined("GPipe")),
    Trial(
        "torchtitan-fsdp",
        4,
        _pipelined("InterleavedZeroBubble", data_parallel_shard_degree=2),
        _pipelined("LoopedBFS", data_parallel_shard_degree=2),
    ),
    Trial("torchtitan-tp", 2, {"tensor_parallel_degree": 2}),
    Trial("picotron-1f1b", 2, {"pp_size": 2}, cause=_MICROBATCHES),
    Trial("picotron-afab", 2, {"pp_size": 2, "pp_engine": "afab"}, cause=_MICROBATCHES),
    Trial("picotron-dp", 2, {"dp_size": 2}),
    Trial("picotron-tp", 2, {"tp_size": 2}),
    Trial("picotron-cp", 2, {"cp_size": 2}, cause=_CONTEXT),
    Trial("picotron-cp-dp", 4, {"cp_size": 2, "dp_size": 2}),
    Trial("deepspeed-pp", 2, {}),
    Trial("deepspeed-ties", 2, {"default-ties": True}, cause=_TIES),
    Trial("deepspeed-zero", 4, {"zero": True}),
    Trial("megatron-pp", 2, {}),
    Trial("megatron-tp", 2, {"tp": 2}),
    Trial("megatron-pp-tp", 4, {"tp": 2}),
    Trial("megatron-mixed", 2, {"optimizer": "mixed"}),
    Trial("megatron-distributed", 2, {"optimizer": "distributed"}),
    Trial("megatron-distributed-dp", 4, {"optimizer": "distributed"}),
    Trial("pytorch-frozen", 2, {}),
    Trial("pytorch-frozen-zb", 2, {"schedule": "InterleavedZeroBubble"}, cause=_FROZEN),
    # One rank is no reference: its made-up tokens differ from stage to stage, and with a data set
    # its collator raises on the last stage (`cp_rank` is unbound in clm_collator.py).
    Trial("nanotron-1f1b", 2, {"pp_engine": "1f1b"}, {"pp_engine": "afab"}),
]


def _torchtitan(folder, trial):
    inputs.for_torchtitan(folder)

    def script(settings):
        flags = "".join(f" --parallelism.{name} {value}" for name, value in settings.items())
        return f"script:-m torchtitan.train --job.config_file job.toml{flags}"

    return script(trial.settings), script(trial.against or {}), ["--stand-in", "triton"]


def _picotron(folder, trial):
    checkout = Path(os.environ["PIPEPROOF_PICOTRON"]).resolve()
    inputs.for_picotron(folder, checkout, **trial.settings)
    (folder / "picotron.git").symlink_to(checkout)
    plain = json.loads((folder / "config.json").read_text())
    plain["training"]["gradient_accumulation_steps"] *= trial.settings.get("dp_size", 1)
    plain["distributed"] |= dict.fromkeys(("pp_size", "dp_size", "tp_size", "cp_size"), 1)
    inputs.write_json(folder / "plain.json", plain)
    train = "script:picotron.git/train.py --config"
    return f"{train} config.json", f"{train} plain.json", ["--stand-in", "wandb,flash_attn"]


def _nanotron(folder, trial):
    checkout = Path(os.environ["PIPEPROOF_NANOTRON"]).resolve()
    (folder / "nanotron.git").symlink_to(checkout)
    inputs.for_nanotron(folder, checkout, "other.yaml", **trial.against)
    inputs.for_nanotron(folder, checkout, **trial.settings)
    train = "script:nanotron.git/run_train.py --config-file"
    return f"{train} config.yaml", f"{train} other.yaml", ["--stand-in", inputs.NANOTRON_UNUSED]


def _own_script(name):
    def prepare(folder, trial):
        (folder / name).write_bytes((ROOT / "conformance/programs" / name).read_bytes())
        given = (f" --{k}" + f" {v}" * (v is not True) for k, v in trial.settings.items())
        shared = f" --optimizer {kind}" if (kind := trial.settings.get("optimizer")) else ""
        return f"script:{name}{''.join(given)}", f"script:{name}{shared}", []

    return prepare


_PREPARE = {
    "torchtitan": _torchtitan,
    "picotron": _picotron,
    "nanotron": _nanotron,
    "deepspeed": _own_script("deepspeed_pipeline.py"),
    "megatron": _own_script("megatron_gpt.py"),
    "pytorch": _own_script("frozen_stage.py"),
}


def tried(trial):
    """The command, in a folder that is made ready for it, and its result."""
    with tempfile.TemporaryDirectory() as name:
        own, other, more = _PREPARE[trial.trainer](Path(name), trial)
        flag = "--reference" if trial.against is None else "--against"
        words = ["run", own, "--ranks", str(trial.ranks), flag, other, "--steps", "2", *more]
        variables = {"HF_HOME": f"{name}/cache", "HF_HUB_OFFLINE": "1"}
        if trial.trainer not in ("megatron", "pytorch"):
            own_folders = ["nanotron.git/src", inputs.KERNELS] * (trial.trainer == "nanotron")
            path = [*own_folders, inputs.packages_for(trial.trainer)]
            variables["PYTHONPATH"] = os.pathsep.join(map(str, path))
        command = [sys.executable, "-m", "pipeproof", *words, "--time-limit", "900", "--json"]
        done = subprocess.run(command, cwd=name, env=os.environ | variables, stdout=subprocess.PIPE)
    if not done.stdout:
        raise SystemExit(f"{trial.name} gave no result")
    return shlex.join(["pipeproof", *words]), msgspec.json.decode(done.stdout, type=RunResult)


def section(results):
    """`results` has a command and its result for each trial."""
    lines = [
        HEADING,
        "",
        "Written by `python -m conformance.findings.trainers`. Given a trial's name, it sets the",
        "trainer up and runs only that. Each unmodified trainer took two steps with a tiny",
        "network, on its GPU path under emulated CUDA. So every line rests on a run of the",
        "trainer's own code, with the CPU's kernels and never NCCL. A cause was read in its",
        "source. A trial against another layout cannot show a fault that both have.",
        "",
        "| Trial | Release | Ranks | Settings | Against | Verdict | Found |",
        "|---|---|---|---|---|---|---|",
    ]
    for trial, (_, result) in results:
        against = "one rank" if trial.against is None else _settings(trial.against)
        cells = (
            f"`{trial.name}`",
            trial.release,
            str(trial.ranks),
            _settings(trial.settings),
            against,
        )
        verdict = f"**{result.verdict}**" if result.faults else result.verdict
        lines.append(f"| {' | '.join([*cells, verdict, _found(result.runs[0])])} |")
    ran = [trial for trial, _ in results]
    if rest := [f"`{trial.name}`" for trial in TRIALS if trial not in ran]:
        lines += ["", f"Not run, so nothing is said of them: {', '.join(rest)}."]
    shown = set()
    for trial, (command, result) in results:
        if result.faults and (trial.cause or trial.name) not in shown:
            shown.add(trial.cause or trial.name)
            text = "\n\n".join(run_text(result).split("\n\n")[1:4])
            lines += ["", f"### `{trial.name}` in {trial.release}", ""]
            lines += [fill(trial.cause, 100, break_on_hyphens=False), ""] * bool(trial.cause)
            lines += ["```text", f"$ python -m conformance.findings.trainers {trial.name}"]
            lines += [command, "", text, "```"]
    return "\n".join(lines) + "\n"


def kept_section():
    """As the report has it now, since the trials take too long to be run with the sweeps."""
    found = re.search(rf"^{HEADING}\n.*?(?=^## |\Z)", REPORT.read_text(), re.M | re.S)
    return found[0] if found else ""


def _settings(settings):
    words = (
        f"{name.removeprefix('pipeline_parallel_')}={value}" for name, value in settings.items()
    )
    return f"`{' '.join(words)}`" if settings else "the defaults"


def _found(run):
    if run.diagnosis:
        patterns = (pattern.words for pattern in run.diagnosis.patterns)
        return " ".join([f"The {run.diagnosis.quantity} depart.", *patterns])
    if run.verdict != "ok":
        return run.faults[0].message if run.faults else run.notes[0]
    (gradients,) = (each for each in run.comparisons if each.quantity == "gradients")
    error = f"within {gradients.error:.1e}, of {gradients.tolerance:.1e} allowed"
    return f"Gradients are {'bitwise equal' if not gradients.error else error}."


def write_section():
    files = ((trial, RESULTS / f"{trial.name}.json") for trial in TRIALS)
    results = [
        (trial, msgspec.json.decode(path.read_bytes(), type=tuple[str, RunResult]))
        for trial, path in files
        if path.exists()
    ]
    before, found, after = REPORT.read_text().partition(kept_section() or _NEXT_HEADING)
    kept = found if found == _NEXT_HEADING else ""
    write_text(REPORT, f"{before}{section(results)}\n{kept}{after}")


def main(names):
    RESULTS.mkdir(parents=True, exist_ok=True)
    known = {trial.name: trial for trial in TRIALS}
    if unknown := set(names) - {*known, "--write"}:
        raise SystemExit(f"there is no trial {min(unknown)}; there are {', '.join(known)}")
    for name in filter(known.get, names or known):
        command, result = tried(known[name])
        (RESULTS / f"{name}.json").write_bytes(msgspec.json.encode((command, result)))
        print(command, run_text(result), sep="\n\n", flush=True)
    if not names or "--write" in names:
        write_section()


if __name__ == "__main__":
    main(sys.argv[1:])
