"""Flags, API keywords and spec keys cannot drift apart."""

import inspect

import pytest

from pipeproof import api
from pipeproof.cli.main import build_app
from pipeproof.core.options import options_of
from pipeproof.core.settings import Settings
from pipeproof.gate.spec import ClaimTable
from tests.cli.calling import call

# What only a terminal needs; the API gives the result itself.
PRESENTATION = {"as_json", "html", "verbose", "junit", "markdown", "annotate", "inject_faults"}
PRESENTATION |= {"reports", "no_reports", "no_cache"}


@pytest.mark.parametrize(
    "name", ["check", "prove", "run", "repair", "gate", "diff", "compare", "export"]
)
def test_every_flag_is_a_keyword(name):
    command = build_app([]).commands[name]
    flags = {each.name for each in command.params if each.param_type_name == "option"}
    functions = [getattr(api, name), *[api.sweep] * (name == "check")]
    keywords = {key for function in functions for key in inspect.signature(function).parameters}
    assert flags - keywords - PRESENTATION == set()


def test_every_setting_is_a_key_of_a_claim():
    several = {"pp": "sizes", "microbatches": "sizes", "chunks": "sizes", "machine": "machines"}
    keys = {several.get(option.name, option.name) for option in options_of(Settings)}
    assert keys <= set(ClaimTable.__struct_fields__)


def test_a_keyword_is_read_as_its_flag_is_and_joins_its_group():
    result = api.check(
        "1f1b", pp=2, microbatches=2, activation_bytes="1KiB,2KiB", modes=api.Modes(dp=2), tp=2
    )
    assert (result.peak_activation_bytes, result.modes) == ((2048, 2048), "dp=2, tp=2")
    with pytest.raises(TypeError, match="micro_batches"):
        api.check("1f1b", pp=2, micro_batches=2)


def test_a_proof_can_be_told_not_to_store(tmp_path):
    model = tmp_path / "m.py"
    model.write_text("from pipeproof.model import *\nmodel = warmup_model('m', lambda pp: 1)\n")
    assert api.prove(model, store=False, claims=["deadlock-free"]).verdict == "ok"
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    "given", ["1,5GB", "0,5GB", "1,073,741,824", "1,200,000", "1,024MiB", "1GB,1,5GB", "1,200B"]
)
def test_one_size_with_commas_in_it_is_not_a_list(given):
    called = call(f"check 1f1b --pp 2 --microbatches 2 --activation-bytes {given}")
    assert (called.status, repr(given) in called.err) == (2, True)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [("1.5GB,2GB", [15 * 10**8, 2 * 10**9]), ("4096,1KiB", [4096, 1024]), ("10,20", [10, 20])],
)
def test_a_list_of_sizes(given, sizes):
    called = call(f"check 1f1b --pp 2 --microbatches 1 --json --activation-bytes {given}")
    assert called.json["peak_activation_bytes"] == sizes
