"""GPU code runs as it is, and is right."""

import copy
import io
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.sources.recorder.ranks import judged, outcome


def test_tensors_say_where_they_are():
    def step(rank):
        torch.cuda.set_device(rank)
        gpu = torch.device(rank)
        host, there = torch.ones(2), torch.ones(2, device="cuda")
        torch.save(there, saved := io.BytesIO())
        saved.seek(0)
        with gpu:
            by_default = [torch.zeros(1), torch.tensor([1]), nn.Linear(1, 1).weight]
        on_gpu = [
            *(there + 1, there[0], there.new_zeros(1), there.new_tensor([1]), there.half()),
            *(
                host.cuda(),
                host.to(rank),
                host.to(there),
                host.type_as(there),
                host.type(there.type()),
            ),
            *(torch.as_tensor([1], device=gpu), torch.empty_like(host, device="cuda")),
            *(
                torch.cuda.FloatTensor([1]),
                copy.deepcopy(there),
                torch.load(saved, map_location=gpu),
            ),
            *(
                nn.Linear(1, 1).to(rank).weight,
                nn.Linear(1, 1, device="meta").to_empty(device=gpu).bias,
            ),
            *(there * torch.tensor(2.0), torch.hann_window(2, device=gpu), *by_default),
        ]
        assert [n for n, tensor in enumerate(on_gpu) if tensor.device != gpu] == []
        on_host = [host, there.cpu(), torch.zeros_like(there, device="cpu"), host.pin_memory()]
        assert all(tensor.is_cpu and not tensor.is_cuda for tensor in on_host)
        assert on_host[-1].is_pinned() and not host.is_pinned()
        with torch.inference_mode():  # under which operators come whole, and not in their parts
            assert nn.functional.linear(host.cuda(), there).is_cuda and not there.cpu().is_cuda
        assert there.cuda() is there and isinstance(there, torch.cuda.FloatTensor)
        assert torch.accelerator.current_accelerator().type == "cuda"
        assert (torch.cuda.device_count(), torch.cuda.current_device()) == (2, rank)

    assert outcome(step) == "ok"


def test_the_gpu_has_a_generator_of_its_own():
    def step(rank):
        host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state()
        first, second = torch.rand(8, device="cuda"), torch.rand(8, device="cuda")
        torch.cuda.set_rng_state(state)
        assert torch.equal(torch.rand(8, device="cuda"), first) and not torch.equal(first, second)
        assert torch.equal(torch.get_rng_state(), host_state) and len(state) == 16
        own = [torch.Generator("cuda").manual_seed(seed) for seed in (1, 1, 2)]
        draws = [torch.rand(8, device="cuda", generator=g).tolist() for g in (*own, own[0])]
        assert draws[0] == draws[1] and draws[0] not in draws[2:]
        ones = torch.ones(64, device="cuda", requires_grad=True)
        dropped = checkpoint(nn.functional.dropout, ones, use_reentrant=True)
        dropped.sum().backward()
        assert torch.equal(ones.grad, dropped)

    assert outcome(step, 1) == "ok"


def test_mixed_precision_under_ddp_gives_the_mean_gradient():
    def step(rank):
        layer = nn.Linear(2, 1).cuda()
        model = nn.parallel.DistributedDataParallel(layer, device_ids=[0])
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        scaler = torch.amp.GradScaler(init_scale=4)
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                output = torch.compile(model)(torch.full((1, 2), rank + 1.0, device="cuda"))
                assert torch.is_autocast_enabled() and output.dtype == torch.float16
            scaler.scale(output.float().sum()).backward()
            scaler.unscale_(optimizer)
            assert layer.weight.grad.is_cuda and layer.weight.grad.tolist() == [[1.5, 1.5]]
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()

    assert outcome(step) == "ok"


def test_ddp_with_a_python_hook_and_unused_parameters():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

    def step(rank):
        layer = nn.Linear(2, 1).cuda()
        layer.spare = nn.Parameter(torch.ones(1, device="cuda"))
        model = nn.parallel.DistributedDataParallel(layer, find_unused_parameters=True)
        model.register_comm_hook(None, bf16_compress_hook)
        model(torch.full((1, 2), rank + 1.0, device="cuda")).sum().backward()
        assert layer.weight.grad.tolist() == [[1.5, 1.5]] and layer.spare.grad is None

    assert outcome(step) == "ok"


@pytest.mark.parametrize("eager", [False, True])
def test_dtensor_and_fully_shard(eager):
    def step(rank):
        from torch.distributed._functional_collectives import all_reduce
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

        torch.manual_seed(0)
        dist.init_process_group("nccl", device_id=torch.device(rank) if eager else None)
        mesh = dist.init_device_mesh("cuda", (1, 2), mesh_dim_names=("one", "both"))["both"]
        plain, rows = nn.Linear(4, 4).cuda(), torch.ones(2, 4, device="cuda")
        split = parallelize_module(copy.deepcopy(plain), mesh, ColwiseParallel())
        sharded = fully_shard(copy.deepcopy(plain), mesh=mesh)
        for model in (plain, split, sharded):
            model(rows).square().sum().backward()
        for model in (split, sharded):
            assert model.weight.is_cuda
            torch.testing.assert_close(model.weight.grad.full_tensor(), plain.weight.grad)
        drawn = nn.init.trunc_normal_(sharded.weight, a=-1, b=1).full_tensor()
        assert drawn.abs().max() <= 1 and not torch.equal(drawn[:2], drawn[2:])
        assert all_reduce(rows, "sum", mesh).sum().item() == 16

    result = judged(step)
    assert result.verdict == "ok", result.notes


def test_a_model_that_is_split_and_sharded_before_it_has_memory():
    def step(rank):
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor.parallel import (
            ColwiseParallel,
            RowwiseParallel,
            parallelize_module,
        )

        mesh = dist.init_device_mesh("cuda", (1, 2), mesh_dim_names=("dp", "tp"))
        with torch.device("meta"):
            model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        model.to(torch.bfloat16)
        plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
        parallelize_module(model, mesh["tp"], plan, src_data_rank=None)
        assert [weight.device.type for weight in model.parameters()] == ["meta"] * 4
        fully_shard(model, mesh=mesh["dp"]).to_empty(device="cuda")
        model(torch.ones(2, 4, device="cuda", dtype=torch.bfloat16)).sum().backward()

    assert outcome(step) == "ok"


def test_what_is_not_emulated_is_named_though_the_code_catches_it():
    def step(rank):
        try:
            torch.cuda.CUDAGraph()
        except NotImplementedError:
            dist.barrier()

    result = judged(step)
    line = step.__code__.co_firstlineno + 2
    assert result.verdict == "unknown"
    assert "CUDAGraph is not emulated" in result.notes[0] and f"py:{line}" in result.notes[0]


def test_bytes_count_on_the_gpu_until_their_storage_dies():
    def step(rank):
        kept = [torch.empty(2**22, dtype=torch.uint8), torch.empty(1000, dtype=torch.uint8).cuda()]
        for _ in range(3):
            torch.empty(4000, dtype=torch.uint8, device="cuda")[:1].fill_(1)
        kept[1].untyped_storage().resize_(0)
        torch.empty(4500, dtype=torch.uint8, device="cuda")

    assert judged(step, 1).peak_bytes == (5000,)


@pytest.mark.parametrize("within_a_backward", [False, True])
def test_every_hook_of_a_backward_is_on_the_stream_of_its_node(within_a_backward):
    def step(rank):
        main, side, seen = torch.cuda.current_stream(), torch.cuda.Stream(), []
        engine = torch.autograd.Variable._execution_engine

        def note(*_):
            seen.append(torch.cuda.current_stream())

        def forward(leaf):
            first = leaf * 2
            side.wait_stream(main)
            with side:
                second = first * 2
            main.wait_stream(side)
            if torch.is_grad_enabled():
                second.register_hook(lambda _: engine.queue_callback(note))
                for tensor in (first, second):
                    tensor.register_hook(note)
                    tensor.grad_fn.register_prehook(note)
            return second

        leaf = torch.ones(4, device="cuda", requires_grad=True)
        last = checkpoint(forward, leaf, use_reentrant=True) if within_a_backward else forward(leaf)
        last.sum().backward()
        assert seen == [side, side, main, main, main]

    assert outcome(step, 1) == "ok"


@pytest.mark.parametrize("waits", [True, False])
def test_nested_units_of_fsdp1(waits):
    def step(rank):
        from torch.distributed.fsdp import FullyShardedDataParallel as Sharded

        layers = [Sharded(nn.Linear(4, 4).cuda(), backward_prefetch=None) for _ in range(3)]
        model = Sharded(nn.Sequential(*layers), backward_prefetch=None)
        loss = model(torch.ones(2, 4, device="cuda")).sum()
        with nullcontext() if waits else mock.patch.object(torch.cuda.Stream, "wait_stream"):
            loss.backward()

    assert outcome(step) == ("ok" if waits else "hazard")


def test_skipped_kernels_give_the_bytes_of_real_ones():
    def step(rank):
        layers = nn.Embedding(300, 256), nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 300)
        model, tokens = nn.Sequential(*layers).cuda(), torch.randint(300, (256,), device="cuda")
        nn.init.trunc_normal_(model[1].weight)
        optimizer = torch.optim.AdamW(model.parameters())
        loss = nn.functional.cross_entropy(model(tokens), tokens)
        loss.backward()
        dist.all_reduce(model[1].weight.grad)
        assert loss.isfinite()
        optimizer.step()

    real, skipped = (judged(step, shapes_only=flag) for flag in (False, True))
    assert (skipped.verdict, skipped.peak_bytes) == ("ok", real.peak_bytes)
    assert "values" in skipped.not_checked and "values" not in real.not_checked


def test_skipped_kernels_leave_fully_shard_safe():
    def step(rank):
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512)).cuda()
        mesh = init_device_mesh("cuda", (2,))
        for unit in (*model, model):
            fully_shard(unit, mesh=mesh)
        model(torch.ones(4, 512, device="cuda")).sum().backward()

    real, skipped = (judged(step, shapes_only=flag) for flag in (False, True))
    assert (skipped.verdict, skipped.peak_bytes) == ("ok", real.peak_bytes)


@pytest.mark.parametrize(("part", "expected"), [(0, "ok"), (1, "hazard")])
def test_a_skipped_kernel_keeps_a_view_that_its_schema_hides(part, expected):
    def step(rank):
        whole = torch.zeros(3, 2**17, device="cuda")
        parts = whole[1:].unsafe_split(1)
        work = dist.all_reduce(whole[2], async_op=True)
        parts[part].add_(1)
        work.wait()

    assert outcome(step) == outcome(step, shapes_only=True) == expected


def test_a_size_that_no_cpu_could_compute():
    def step(rank):
        assert (torch.ones(2**10, 2**10, device="meta") + 1).is_meta
        side = torch.randn(2**15, 2**13, device="cuda", requires_grad=True)
        (side.T @ side).relu().sum().backward()

    assert judged(step, 1, shapes_only=True, resident_bytes=2**29).peak_bytes[0] > 2**31
