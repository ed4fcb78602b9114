from dataclasses import replace

import pytest

from pipeproof.commands.run import injected_faults
from pipeproof.core.errors import InputError
from pipeproof.render.run import injection_text
from pipeproof.run.injection import suite
from pipeproof.run.injection.catalogue import INJECTIONS, Spot
from pipeproof.run.trainer.trainer import Trainer
from tests.run.training_runs import workers


def test_faults_are_caught_and_located_where_the_last_loss_misses_them():
    """specs/ claims this of every fault, in each precision."""
    last_loss_catches = {
        "swapped activations": False,
        "swapped gradients": False,
        "mean of means": False,
        "unsummed tied gradient": True,
    }
    result = injected_faults(workers=workers(), precisions=["fp32"], names=list(last_loss_catches))
    assert result.verdict == "ok", result.faults
    assert all(trial.caught and trial.located for trial in result.trials)
    assert {trial.name: trial.last_loss_catches for trial in result.trials} == last_loss_catches
    assert "4 of 4" in injection_text(result)


@pytest.mark.parametrize("change", [{"trainer": Trainer}, {"spot": Spot(stages=frozenset({1}))}])
def test_a_fault_that_is_missed_or_found_elsewhere_fails_the_suite(monkeypatch, change):
    scaling = next(each for each in INJECTIONS if each.name == "scaled at each stage")
    monkeypatch.setattr(suite, "INJECTIONS", [replace(scaling, **change)])
    result = injected_faults(workers=workers(), precisions=["fp32"])
    assert result.verdict == "fault"
    assert (result.trials[0].caught, result.trials[0].located) == ("spot" in change, False)


def test_an_unknown_fault_is_an_input_error():
    with pytest.raises(InputError, match="did you mean 'scaled twice'"):
        injected_faults(names=["scaled twise"])
