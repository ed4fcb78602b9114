import json
from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

from pipeproof.core.costs import Costs
from pipeproof.core.errors import InputError, Refused
from pipeproof.core.modes import Modes
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower_subject
from pipeproof.sizing.measure.hugging_face import config_task
from pipeproof.sizing.measure.measuring import profile_of
from pipeproof.sizing.measured import measured_stages
from pipeproof.sizing.memory import Messages, rank_peaks
from pipeproof.sizing.options import Sizing
from pipeproof.sizing.profile import Unmeasurable
from pipeproof.task import END, Colwise, Even, Rowwise, Task, TensorParallel

ROWS, WIDTH = 512, 256
ONE = ROWS * WIDTH * 4  # the bytes of a layer's input
PARAMETERS = 2 * WIDTH * 4 * WIDTH  # of a layer


class Layer(nn.Module):
    def __init__(self, middle=F.gelu, width=WIDTH):
        super().__init__()
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)
        self.middle = middle

    def forward(self, x):
        return self.down(self.middle(self.up(x)))


def task_of(layer=Layer, layers=4, **changes):
    usual = {
        "model": lambda: nn.Sequential(*(layer() for _ in range(layers))),
        "batch": lambda step, microbatch: torch.ones(ROWS, WIDTH),
        "loss": lambda model, x: model(x).sum(),
        "split": Even(""),
        "tensor_parallel": TensorParallel({"*.up": Colwise(), "*.down": Rowwise()}),
    }
    return Task(**usual | changes)


def profile(task, **modes):
    return profile_of(lambda: task, "task", Modes(**modes), 4)


def stages(task, count=4, **modes):
    return measured_stages(profile(task, **modes), Costs(), Modes(**modes), count, count)


def test_a_stage_keeps_what_its_backward_needs_and_its_output():
    first, middle, *_ = stages(task_of()).bytes
    assert (middle.kept, middle.received, middle.sent) == (9 * ONE, ONE, ONE)
    assert (middle.kept_for_weights, middle.weights_peak) == (5 * ONE, 4 * WIDTH * WIDTH * 4)
    assert (first.received, first.batch, middle.batch) == (0, ONE, 0)
    # The wide gradient and a weight's, before anything is freed.
    assert middle.backward_peak == 4 * ONE + 4 * WIDTH * WIDTH * 4


def test_what_the_loss_lets_go_of_is_not_kept():
    def loss(model, x):
        doubled = model(x) * 2
        return doubled.sum()

    assert stages(task_of(loss=loss)).bytes[-1].kept == 9 * ONE + 4


def test_layers_that_do_not_divide_are_counted_whole():
    cut = stages(task_of(layers=7), 3)
    assert cut.layers == (3, 2, 2)
    assert [stage.kept for stage in cut.bytes[:2]] == [27 * ONE, 18 * ONE]
    assert cut.costs.forward_time[0] == pytest.approx(1.5 * cut.costs.forward_time[1])
    assert sum(cut.costs.forward_time) == pytest.approx(3)
    with pytest.raises(Refused, match="8 stages, and the network 7 layers"):
        stages(task_of(layers=7), 8)


def test_a_backward_of_products_takes_two_forwards():
    wide = task_of(
        partial(Layer, width=2**14), batch=lambda *_: torch.ones(1, 1).expand(2**10, 2**14)
    )
    costs = stages(wide).costs
    times = costs.forward_time[1], costs.backward_time[1], costs.weight_time[1]
    assert times == pytest.approx((1, 2, 1), rel=0.03)


@pytest.mark.parametrize(
    ("modes", "weights", "gradients", "optimizer"),
    [
        ({}, 4, 4, 8),
        ({"dp": 4}, 4, 4, 8),
        ({"amp": "bf16"}, 2, 4, 12),
        ({"amp": "bf16", "dp": 4, "sharding": 1}, 2, 4, 3),
        ({"amp": "fp16", "dp": 4, "sharding": 3}, 2, 5, 3),
        ({"dp": 4, "sharding": 3}, 5, 5, 2),
        ({"tp": 2}, 2, 2, 4),
    ],
)
def test_bytes_for_each_parameter(modes, weights, gradients, optimizer):
    static = stages(task_of(), **modes).bytes[1].static
    assert [size / PARAMETERS for size in static.values()] == [weights, gradients, optimizer]


@pytest.mark.parametrize(
    ("schedule", "sharding", "extra"), [("zb-h1", 3, 2), ("zb-h1", 2, 0), ("1f1b", 3, 0)]
)
def test_fsdp_holds_the_gradients_of_w_beside_their_sum(schedule, sharding, extra):
    cut = stages(task_of(), amp="bf16", dp=2, sharding=sharding).bytes
    program = lower_subject(schedule, Settings(pp=4, microbatches=8)).program
    peak = rank_peaks(program, cut, 8, Messages(None))[2]
    assert peak["gradients"] - cut[2].static["gradients"] == extra * PARAMETERS


@pytest.mark.parametrize(
    ("modes", "kept"), [({"amp": "bf16"}, 4.5), ({"tp": 4}, 3), ({"recompute": True}, 1)]
)
def test_modes_that_keep_fewer_activations(modes, kept):
    assert stages(task_of(), **modes).bytes[1].kept == kept * ONE


def test_what_recompute_saves_comes_back_in_the_backward():
    plain, again = (stages(task_of(), recompute=on).bytes[1] for on in (False, True))
    assert again.backward_peak == plain.kept + plain.backward_peak


def test_the_loss_is_outside_the_last_stages_checkpoint():
    task = task_of(loss=lambda model, x: model(x).exp().sum())
    plain, again = (stages(task, recompute=on).bytes[-1] for on in (False, True))
    assert (plain.kept, again.kept) == (10 * ONE + 4, 2 * ONE + 4)
    # The layer's own tensors come back only once the loss has let go of its.
    middle = stages(task, recompute=True).bytes[1]
    assert again.kept + again.backward_peak == middle.kept + middle.backward_peak


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_model_that_checkpoints_itself(reentrant):
    class Checkpointed(Layer):
        def forward(self, x):
            return checkpoint(super().forward, x.requires_grad_(), use_reentrant=reentrant)

    middle = stages(task_of(Checkpointed)).bytes[1]
    assert middle.kept == pytest.approx(ONE, rel=0.02)
    assert middle.weights_peak == middle.backward_peak >= 12 * ONE


def test_own_types_frozen_tied_and_unused_parameters():
    def model():
        layers = nn.Sequential(*(Layer() for _ in range(4)))
        layers[3].up.weight = layers[0].up.weight
        layers[1].requires_grad_(False)
        layers[2].idle = Layer()
        return layers.bfloat16()

    cut = stages(task_of(model=model, loss=lambda model, x: model(x.bfloat16()).sum()))
    assert [sum(stage.static.values()) / PARAMETERS for stage in cut.bytes] == [8, 2, 16, 8]


def test_a_skip_connection_travels_through_the_stages_between():
    def loss(model, x):
        early = model[0](x)
        return (model[3](model[2](model[1](early))) + early).sum()

    assert [stage.sent / ONE for stage in stages(task_of(loss=loss)).bytes] == [1, 2, 2, 0]


def test_fixed_cuts_serve_one_number_of_stages():
    task = task_of(split={"2.up": END})
    assert stages(task, 2).bytes[0].sent == 4 * ONE
    with pytest.raises(Refused, match="the network's split makes 2"):
        stages(task, 4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autocast_keeps_copies_of_weights_and_cudas_fp32_results(device):
    def loss(model, x):
        with torch.autocast(device, torch.bfloat16):
            return model(x).sum()

    middle = stages(task_of(partial(Layer, lambda x: x.softmax(-1)), loss=loss)).bytes[1]
    assert middle.kept == 2 * PARAMETERS + (4 + 2 + 0.5) * ONE


@pytest.mark.parametrize(
    ("amp", "heads", "options", "fused"),
    [
        ("bf16", 1, {"enable_gqa": True, "dropout_p": 0.1}, True),
        (None, 8, {"dropout_p": 0.1}, True),
        (None, 1, {"enable_gqa": True}, False),
        ("bf16", 1, {"enable_gqa": True, "attn_mask": torch.ones(ROWS, ROWS, dtype=bool)}, False),
    ],
)
def test_attention_keeps_its_scores_where_cuda_would(amp, heads, options, fused):
    def attend(x):
        query = x.view(1, 8, ROWS, -1)
        key = query[:, :heads]
        return F.scaled_dot_product_attention(query, key, key, **options).reshape(x.shape)

    measured = profile(task_of(partial(Layer, attend)), amp=amp)
    scores = 8 * ROWS * ROWS * 4
    assert (scores not in measured.storages.size, not measured.notes) == (fused, fused)


@pytest.mark.parametrize(
    "look",
    [
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: bool(x.isnan().any()),
        lambda x: x[0, :2].argmax().item(),
        lambda x: x[0, :2].tolist(),
        lambda x: x.detach().numpy(),
        lambda x: torch.equal(x, x + 1),
        lambda x: torch.zeros(3).add_(x[0, :3].detach()).tolist(),
        lambda x: x.to_sparse(),
        lambda x: flex_attention(x[None, None], x[None, None], x[None, None]),
    ],
)
def test_what_depends_on_computed_values_is_not_guessed(look):
    def middle(x):
        try:
            look(x)
        except Exception:
            return x * 2
        return x

    with pytest.raises(Unmeasurable, match=r"test_measuring.py:\d+: "):
        profile(task_of(partial(Layer, middle)))


@pytest.mark.parametrize(
    ("look", "doubted"),
    [
        (lambda x: bool(x[0].all()), True),
        (lambda x: (x[0] > 0).nonzero(), True),
        (lambda x: torch.rand(()).item(), True),
        (lambda x: torch.arange(len(x)).max().item(), False),
        (lambda x: F.one_hot(x[0].long(), 3), False),
    ],
)
def test_a_look_at_the_batch_is_doubted(look, doubted):
    task = task_of(loss=lambda model, x: (look(x), model(x).sum())[1])
    assert bool(profile(task).doubts) == doubted


def test_batches_that_differ_are_measured_at_the_largest_and_doubted():
    task = task_of(batch=lambda step, microbatch: torch.ones(1 + (microbatch == 2), WIDTH))
    measured = profile(task)
    assert measured.summary.batch == f"[2, {WIDTH}]"
    assert "Batches differ in shape" in measured.doubts[0]


def test_compiled_and_copied_layers_are_measured_as_written():
    def model():
        layer = Layer(torch.compile(lambda x: F.gelu(x), backend="eager"))
        return nn.Sequential(*(deepcopy(layer) for _ in range(4)))

    assert stages(task_of(model=model)).bytes == stages(task_of()).bytes


def test_an_lstm_keeps_its_gates():
    class Recurrent(nn.LSTM):
        def forward(self, x):
            return super().forward(x.view(2, -1, WIDTH))[0].view(x.shape)

    assert stages(task_of(partial(Recurrent, WIDTH, WIDTH))).bytes[1].kept >= 6 * ONE


def test_a_sparse_gradient_is_not_guessed():
    task = task_of(
        model=lambda: nn.Sequential(nn.Embedding(9, WIDTH, sparse=True), Layer()),
        batch=lambda *_: torch.ones(ROWS, dtype=torch.long),
    )
    with pytest.raises(Unmeasurable, match="sparse"):
        profile(task)


def test_an_error_in_the_model_is_the_users():
    with pytest.raises(InputError, match=r"test_measuring.py:\d+: the forward pass raised"):
        profile(task_of(batch=lambda *_: torch.ones(ROWS, WIDTH + 1)))


LLAMA = {
    "model_type": "llama",
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 2048,
}


@pytest.fixture
def config(tmp_path):
    def task(tp=1, **changes):
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes))
        return config_task(Sizing(model=tmp_path, sequence_length=256), tp)

    return task


def test_a_config_keeps_what_its_real_model_saves(config):
    task = config(hidden_size=64, num_key_value_heads=4)
    model, saved = task.model(), {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        loss = task.loss(model, task.batch(0, 0))
    for parameter in model.parameters():
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    logits = 256 * 2048 * 4  # which the runtime holds, and autograd does not
    (whole,) = stages(task, 1).bytes
    assert loss.grad_fn and whole.kept == pytest.approx(sum(saved.values()) + logits, rel=0.002)
    assert whole.static["weights"] == pytest.approx(4 * model.num_parameters(), rel=0.001)


def test_a_config_is_cut_by_its_own_plan_and_may_checkpoint(config):
    whole = stages(config(), amp="bf16").bytes
    halves = stages(config(2), amp="bf16", tp=2).bytes
    assert halves[3].static["weights"] == pytest.approx(whole[3].static["weights"] / 2, rel=0.01)
    assert stages(config(gradient_checkpointing=True), amp="bf16").bytes[1].kept < whole[1].kept / 5
    with pytest.raises(InputError, match="2 attention heads are not divisible by --tp 4"):
        stages(config(4), tp=4)


def test_experts_that_are_one_grouped_product_are_measured(config):
    kept = [
        stages(config(model_type="mixtral", num_experts_per_tok=chosen)).bytes[1].kept
        for chosen in (1, 2, 3)
    ]
    assert kept[2] - kept[1] == kept[1] - kept[0] > 256 * 1024 * 4


def test_experts_in_a_loop_are_not(config):
    task = config(model_type="mixtral")

    def model():
        built = task.model()
        built.set_experts_implementation("eager")
        return built

    with pytest.raises(Unmeasurable, match="modeling_mixtral"):
        profile(replace(task, model=model))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": None}, "names no `model_type`"),
        ({"model_type": "ours"}, "has no model 'ours'"),
        ({"model_type": "ours", "auto_map": {}}, "only with --trust-remote-code"),
        ({"hidden_size": "wide"}, "config.json: .* raised"),
    ],
)
def test_a_wrong_config_is_explained(config, changes, words):
    with pytest.raises(InputError, match=words):
        config(**changes)
