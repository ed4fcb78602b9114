import pytest

from pipeproof.core.findings import Basis
from tests.run.training_runs import assert_ok, kinds, run_one

SUBCLASSES = """
from torch.distributed.pipelining.schedules import Schedule1F1B


class ScalesTwice(Schedule1F1B):
    def _compute_loss(self, *args, **kwargs):
        return super()._compute_loss(*args, **kwargs) / self._n_microbatches


class ScalesTheLossInstead(ScalesTwice):
    def __init__(self, stage, n_microbatches, loss_fn):
        super().__init__(stage, n_microbatches, loss_fn, scale_grads=False)


class UpcastsOutputs(Schedule1F1B):
    def _compute_loss(self, output, *args, **kwargs):
        return super()._compute_loss(output.float(), *args, **kwargs)


class TakesEveryNorm(Schedule1F1B):
    def step(self, *args, **kwargs):
        super().step(*args, **kwargs)
        self.norms = [p.grad.norm() for p in self._stage.submod.parameters()]
"""
TASKS = "tests.run.user_tasks"


@pytest.fixture(scope="module")
def subclasses(tmp_path_factory):
    path = tmp_path_factory.mktemp("runtime") / "wrong_arithmetic.py"
    path.write_text(SUBCLASSES)
    return f"torch:{path}"


@pytest.mark.parametrize(
    ("name", "options"), [("1F1B", {"options": {"scale_grads": "false"}}), ("ZBVZeroBubble", {})]
)
def test_pytorchs_schedules_train_rightly_on_their_own_runtime(name, options):
    result = run_one(f"torch:{name}", 2, 3, **options)
    assert_ok(result, inexact=["gradients"])
    assert result.basis == Basis.FRAMEWORK and "numbers" not in result.not_checked


def test_the_right_order_with_wrong_arithmetic_fails_also_where_modes_are_replayed(subclasses):
    result = run_one(f"{subclasses}:ScalesTwice", 2, 3, steps=1, recompute=True)
    assert kinds(result) == ["numerics"]
    assert result.diagnosis.factor == pytest.approx(1 / 3)
    assert "3 is the number of micro-batches" in result.diagnosis.patterns[0].words


def test_a_replay_does_not_claim_the_runtimes_numbers(subclasses):
    result = run_one(f"{subclasses}:ScalesTheLossInstead", 2, 3, steps=1, recompute=True)
    assert_ok(result)
    assert "numbers" in result.not_checked and "with the verdict ok" in result.notes[-1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("1F1B", {"dp": 2, "sharding": 2, "tie_embeddings": True}),
        ("InterleavedZeroBubble", {"chunks": 1, "model": f"{TASKS}:counts"}),
        ("InterleavedZeroBubble", {"chunks": 1, "model": f"{TASKS}:halves_gradients"}),
        ("InterleavedZeroBubble", {"chunks": 1, "model": f"{TASKS}:transposed"}),
        ("1F1B", {"model": f"{TASKS}:frozen_first_stage"}),
    ],
)
def test_modes_and_a_users_network_train_on_the_runtime(name, options):
    result = run_one(f"torch:{name}", 2, 2, **options)
    assert_ok(result, inexact=["gradients"])
    assert result.basis == Basis.FRAMEWORK and "numbers" not in result.not_checked
    assert result.activations.measured == result.activations.expected


@pytest.mark.parametrize(
    ("network", "pp", "without_gradient"),
    [("frozen_first_stage", 2, "2.bias"), ("hands_on_a_weight", 3, "offset")],
)
def test_pytorchs_split_backward_forgets_weights(network, pp, without_gradient):
    model = f"{TASKS}:{network}"
    result = run_one("torch:InterleavedZeroBubble", pp, pp, chunks=1, steps=1, model=model)
    assert kinds(result) == ["numerics"]
    assert f"the gradient of {without_gradient} departs" in result.faults[0].message
    assert "rightly in the reference executor" in result.faults[0].notes[-1]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("1F1B", {"model": f"{TASKS}:changes_shape"}, "the same shapes"),
        ("ZBVZeroBubble", {"tie_embeddings": True}, "tokens.weight once for each stage"),
        ("1F1B", {"model": f"{TASKS}:autocast"}, "too much to be rounding"),
    ],
)
def test_what_the_runtime_cannot_train_is_replayed_with_the_cause(name, options, cause):
    result = run_one(f"torch:{name}", 2, 2, **options)
    assert result.verdict == "ok" and "numbers" in result.not_checked
    assert cause in result.notes[-1]


def test_a_runtime_that_raises_on_the_users_network_is_no_pass(subclasses):
    options = {"steps": 1, "model": f"{TASKS}:frozen_first_stage"}
    assert run_one(f"{subclasses}:UpcastsOutputs", 2, 2, **options).verdict == "ok"
    result = run_one(f"{subclasses}:TakesEveryNorm", 2, 2, **options)
    assert result.verdict == "unknown" and "AttributeError" in result.notes[0]


def test_the_runtime_overflows_no_sooner_than_one_process():
    options = {"model": f"{TASKS}:transposed", "amp": "fp16", "loss_scale": 2.0**16}
    result = run_one("torch:1F1B", 2, 8, steps=1, **options)
    assert result.verdict == "ok" and "numbers" not in result.not_checked
