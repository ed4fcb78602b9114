from math import inf, nan
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from pipeproof.core.modes import Modes
from pipeproof.run.compare.evidence import Measurement, comparison_of, first_departures
from pipeproof.run.compare.reference import Reference
from pipeproof.run.model.building import Precision, build
from pipeproof.run.model.gpt import gpt_task
from pipeproof.run.model.optimizer import BETAS, WEIGHT_DECAY
from pipeproof.run.model.samples import samples_of
from pipeproof.run.setup import Setup
from pipeproof.run.training import Training

CPU = torch.device("cpu")


def test_the_reference_trains_as_torch_does_on_one_large_batch(monkeypatch):
    monkeypatch.setattr("pipeproof.run.model.gpt.DEFAULT_DROPOUT", 0.0)
    training, task = Training(), gpt_task(2, 0, tied=True)
    setup = Setup(training, Modes(dp=3), 1, (0,), 2, Path())
    model = build(task, 0, Precision(CPU, torch.float32)).model
    parameters = dict(model.named_parameters())
    optimizer = torch.optim.AdamW(parameters.values(), betas=BETAS, weight_decay=WEIGHT_DECAY)
    reference = Reference(task, setup, list(parameters), CPU)
    for step in range(3):
        samples = samples_of(task, setup, step)
        tokens, targets = (
            torch.cat(part) for part in zip(*(s.batch for s in samples), strict=True)
        )
        optimizer.zero_grad()
        functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        reference.backward(step, samples)
        for name, parameter in parameters.items():
            torch.testing.assert_close(reference.gradients[name], parameter.grad)
            parameter.grad.copy_(
                reference.gradients[name]
            )  # Adam would blow up the key bias's noise
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), training.clip_norm)
        optimizer.step()
        assert reference.update() == pytest.approx(float(norm)) and norm > training.clip_norm
        torch.testing.assert_close(reference.weights, parameters, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("error", "tolerance"), [(nan, 1), (inf, inf), (1e-30, 0), (1, nan)])
def test_nothing_doubtful_holds(error, tolerance):
    measurement = Measurement("gradients", 0, "g", error, tolerance, 1)
    assert not comparison_of([measurement], "").holds


def test_the_first_departure_is_by_step_and_then_by_what_is_computed_first():
    late, weights, gradients = (
        Measurement(quantity, step, "x", 1, 0, 1)
        for quantity, step in (("losses", 1), ("weights", 0), ("gradients", 0))
    )
    assert first_departures([late, weights, gradients]) == [gradients]
