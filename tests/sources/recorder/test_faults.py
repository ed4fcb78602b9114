"""What the capture must see for a fault to be found with no marks. Each has its mended twin."""

import queue
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.sources.recorder.ranks import gpu, judged, outcome


def on_rank_zero(body):
    """Rank 1 makes the all-reduce, and nothing else."""

    def step(rank):
        if rank:
            dist.all_reduce(gpu())
        else:
            body()
        torch.cuda.synchronize()

    return step


def reading(use):
    def body(fixed):
        handle = dist.all_reduce(total := gpu(), async_op=True)
        if fixed:
            handle.wait()
        use(total)

    return body


def other_half(fixed):
    dist.all_reduce((whole := gpu(8))[:4], async_op=True)
    whole[3 + fixed :].zero_()


def slices_of_a_storage(fixed):
    storage = gpu(8).untyped_storage()
    parts = [torch.empty(0).set_(storage[at : at + 16]) for at in (0, 12 + 4 * fixed)]
    dist.all_reduce(parts[0], async_op=True)
    assert parts[1].zero_().is_cuda


def waits_on_another_stream(fixed):
    handle = dist.all_reduce(total := gpu(), async_op=True)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        handle.wait()
    if fixed:
        torch.cuda.current_stream().wait_event(side.record_event())
    total.sum()


def storage_given_up(fixed):
    handle = dist.all_reduce(total := gpu(), async_op=True)
    if fixed:
        handle.wait()
    total.data = torch.empty(0, device="cuda")


def freed_under_a_side_stream(fixed):
    total, side = gpu(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        dist.all_reduce(total)
    if fixed:
        total.record_stream(side)
    del total
    gpu()


def copy_to_the_host_not_awaited(fixed):
    dist.all_reduce(total := gpu())
    on_host = total.to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.current_stream().synchronize()
    on_host.tolist()


def pinned_buffer_reused(fixed):
    staging = torch.ones(4, pin_memory=not fixed)  # pageable memory is copied at the call
    dist.all_reduce(staging.cuda(non_blocking=True))
    staging.zero_()


def future_not_awaited(fixed):
    future = dist.all_reduce(total := gpu(), async_op=True).get_future()
    halved = future.then(lambda done: done.value()[0].div_(2))
    if fixed:
        halved.wait()
    total.sum()


def inside_a_backward(fixed):
    handle = dist.all_reduce(total := gpu(), async_op=True)
    leaf = gpu().requires_grad_()
    leaf.register_hook(lambda gradient: gradient * total)
    if fixed:
        handle.wait()
    leaf.sum().backward()


def in_a_thread(fixed):
    handle = dist.all_reduce(total := gpu(), async_op=True)
    if fixed:
        handle.wait()
    (thread := threading.Thread(target=total.sum)).start()
    thread.join()


def backward_on_the_stream_of_its_forward(fixed):
    """The backward reads the factor on the side stream, which alone has waited for it."""
    factor, leaf, side = gpu(), gpu().requires_grad_(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with side:
        loss = (leaf * factor).sum()
    torch.cuda.current_stream().wait_stream(side)
    handle = dist.all_reduce(factor, async_op=True)
    if fixed:
        with side:
            handle.wait()
    loss.backward()
    leaf.grad.sum()


HAZARDS = {
    "item": reading(lambda total: total[0].item()),
    "tolist": reading(lambda total: total.tolist()),
    "cpu": reading(lambda total: total.cpu()),
    "inference": reading(torch.inference_mode()(lambda total: total.double())),
    "print": reading(str),
    "in a list": reading(lambda total: torch.tensor([total[0], total[1]])),
    "foreach": reading(lambda total: torch._foreach_mul_([gpu(), total], 2)),
    "out": reading(lambda total: torch.add(gpu(), 1, out=total)),
    **{
        body.__name__: body
        for body in (
            slices_of_a_storage,
            *(other_half, waits_on_another_stream, storage_given_up, freed_under_a_side_stream),
            *(copy_to_the_host_not_awaited, pinned_buffer_reused, future_not_awaited),
            *(inside_a_backward, in_a_thread, backward_on_the_stream_of_its_forward),
        )
    },
}


@pytest.mark.parametrize("name", HAZARDS)
def test_hazards(name):
    body = HAZARDS[name]
    assert outcome(on_rank_zero(lambda: body(False))) == (
        "unknown" if body is in_a_thread else "hazard"
    )
    assert outcome(on_rank_zero(lambda: body(True))) == "ok"


def test_a_wait_for_a_file_is_no_ok(tmp_path):
    def step(rank):
        (dist.recv if rank else dist.send)(gpu(), 1 - rank)
        for _ in range(rank):
            if not (tmp_path / "flag").exists():
                time.sleep(0.01)

    result = judged(step)
    assert result.verdict == "unknown" and "sleeps in a wait" in result.notes[0]


def test_nor_is_one_whose_file_is_there_at_once(tmp_path):
    def waits(rank):
        (dist.recv if rank else dist.send)(gpu(), 1 - rank)
        while not tmp_path.exists():
            time.sleep(0.01)

    def only_looks(rank):
        for _ in range(2):
            (dist.recv if rank else dist.send)(gpu(), 1 - rank)
            assert tmp_path.exists()

    result = judged(waits)
    assert result.verdict == "unknown" and "waits for a file" in result.notes[0]
    assert outcome(only_looks) == "ok"


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda: gpu() + torch.ones_like(gpu(), device="cpu"), "unknown"),
        (lambda: nn.Embedding(4, 4).cuda()(torch.arange(2)), "unknown"),
        (lambda: gpu() * torch.tensor(2.0), "ok"),
        (lambda: gpu().flatten()[torch.arange(1)], "ok"),
    ],
)
def test_operands_on_host_and_gpu(work, expected):
    def step(rank):
        (dist.recv if rank else dist.send)(gpu(), 1 - rank)
        work()

    assert outcome(step) == expected


def two_microbatches(order, send=torch.detach, receive=lambda buffer: buffer, free=False):
    def step(rank):
        layer, held = nn.Linear(4, 4).cuda(), []
        for _ in range(2):
            if rank:
                dist.recv(buffer := gpu(), 0)
                hidden = receive(buffer).requires_grad_()
                held.append((hidden, layer(hidden).sum()))
            else:
                held.append(layer(gpu()).tanh())
                dist.send(send(held[-1]), 1)
                if free:
                    held[-1].data = gpu(1)
        for number in order if rank else (0, 1):
            if rank:
                (gradient,) = torch.autograd.grad(held[number][1], held[number][0])
                dist.send(send(gradient), 0)
            else:
                dist.recv(buffer := gpu(), 1)
                engine = torch.autograd.Variable._execution_engine
                engine.run_backward(
                    (held[number],), (receive(buffer),), False, False, (), True, True
                )

    return step


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"send": lambda tensor: tensor.detach().double().float()},
        {"send": lambda tensor: gpu().copy_(tensor.detach())},
        {"receive": lambda buffer: buffer.clone().div_(2)},
        {"free": True},
    ],
)
def test_a_gradient_that_meets_the_wrong_microbatch(how):
    assert outcome(two_microbatches((1, 0), **how)) == "mispaired"
    right = judged(two_microbatches((0, 1), **how))
    assert (right.verdict, right.peak_activations) == ("ok", (2, 2))
    assert "pairing" not in right.not_checked


def test_a_pair_that_cannot_be_followed_is_said_to_be_unchecked():
    result = judged(two_microbatches((1, 0), send=lambda tensor: tensor.detach().clamp(-9, 9)))
    assert result.verdict == "ok" and "pairing" in result.not_checked


def test_an_activation_lives_until_its_weight_pass():
    def step(rank):
        layer, held = nn.Linear(4, 4).cuda(), []
        with torch.autocast("cuda"):  # whose cached cast of the weight is in every graph
            for _ in range(4):
                loss = layer(hidden := gpu().requires_grad_()).sum()
                torch.autograd.grad(loss, hidden, retain_graph=True)
                held.append(loss)
                if len(held) > rank:
                    held.pop(0).backward(inputs=[layer.weight])

    assert judged(step).peak_activations == (1, 2)


@pytest.mark.parametrize(("same", "expected"), [(True, "ok"), (False, "mispaired")])
def test_sharded_units_of_one_size(same, expected):
    def step(rank):
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh("cuda", (2,))
        experts = [fully_shard(nn.Linear(4, 4).cuda(), mesh=mesh) for _ in range(2)]
        experts[0 if same else rank](gpu()).sum().backward()

    assert outcome(step) == expected


@pytest.mark.parametrize(("ordered", "expected"), [(True, "ok"), (False, "unknown")])
def test_two_threads_on_one_group(ordered, expected):
    def step(rank):
        turns = queue.Queue() if ordered else queue.SimpleQueue()  # the latter cannot be seen
        thread = threading.Thread(target=lambda: dist.all_reduce(gpu(turns.get())))
        thread.start()
        dist.all_reduce(gpu())
        turns.put(4)
        thread.join()

    assert outcome(step) == expected
