import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from pipeproof.run.trainer.activations import ActivationMeter
from pipeproof.run.trainer.backward import SplitBackward, gradients_of

STEPS = {
    "linear": lambda x, other, w: functional.linear(x, w, w[0]),
    "product": lambda x, other, w: x @ w,
    "scale": lambda x, other, w: x * w,
    "add": lambda x, other, w: x + other,
    "tanh": lambda x, other, w: x.tanh(),
    "weights alone": lambda x, other, w: (w * w).sin(),
}
GRAPHS = st.lists(st.tuples(st.sampled_from(list(STEPS)), *[st.integers(0, 9)] * 3), min_size=1)


def tensors(count):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(4, 4, dtype=torch.float64, generator=generator).mul(0.5).requires_grad_()
        for _ in range(count)
    ]


@given(GRAPHS)
def test_the_two_halves_give_the_whole_backward_on_any_graph(graph):
    x, seed, *weights = tensors(5)
    values = [x.clone()]
    for step, a, b, w in graph[:8]:
        values.append(STEPS[step](values[a % len(values)], values[b % len(values)], weights[w % 3]))
    outputs, seeds = values[-2:], [seed.detach()] * 2
    whole = gradients_of(outputs, seeds, [x, *weights], keep_graph=True)
    split = SplitBackward(outputs, seeds, [x], weights)
    torch.testing.assert_close([*split.input_half(), *split.weight_half()], whole)


def test_each_half_does_half_of_the_products():
    x, seed, *weights = tensors(5)
    y = x
    for weight in weights:
        y = functional.linear(y, weight).tanh()
    split = SplitBackward([y], [seed.detach()], [x], weights)
    for half in (split.input_half, split.weight_half):
        with FlopCounterMode(display=False) as counter:
            half()
        assert counter.get_total_flops() == 3 * 2 * 4**3


def test_an_activation_counts_for_as_long_as_autograd_holds_it():
    meter, (x,) = ActivationMeter(), tensors(1)

    def forward(owner):
        with meter.watching(owner):
            return x.exp().sum()

    for owner in range(3):
        forward(owner).backward()
        meter.look(())
    assert meter.peak == 0
    leaked = [forward(owner) for owner in range(3)]
    meter.look(())
    assert (meter.peak, meter.peak_bytes) == (len(leaked), 3 * 16 * 8)
