"""An ordinary Megatron-core job for GPUs: a small GPT on two stages, with its DDP and optimizer."""

import argparse
import os

import torch
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_config import TransformerConfig

LENGTH, BATCH, WORDS = 16, 2, 64

parser = argparse.ArgumentParser()
parser.add_argument("--tp", type=int, default=1)
parser.add_argument("--optimizer", choices=["mixed", "distributed"], help="Megatron's, in bf16")
args = parser.parse_args()
bf16, distributed = bool(args.optimizer), args.optimizer == "distributed"
dtype = torch.bfloat16 if bf16 else torch.float32

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
stages = min(torch.distributed.get_world_size() // args.tp, 2)
parallel_state.initialize_model_parallel(args.tp, pipeline_model_parallel_size=stages)
torch.manual_seed(0)  # the position embedding is drawn on the CPU
model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=4,
    hidden_size=16,
    num_attention_heads=4,
    hidden_dropout=0,
    attention_dropout=0,
    tensor_model_parallel_size=args.tp,
    pipeline_model_parallel_size=stages,
    bf16=bf16,
    params_dtype=dtype,
    pipeline_dtype=dtype,
    deallocate_pipeline_outputs=True,
    finalize_model_grads_func=finalize_model_grads,
)
gpt = GPTModel(
    config,
    get_gpt_layer_local_spec(),
    WORDS,
    LENGTH,
    pre_process=parallel_state.is_pipeline_first_stage(),
    post_process=parallel_state.is_pipeline_last_stage(),
    share_embeddings_and_output_weights=True,
).cuda()
sharding = {"use_distributed_optimizer": distributed, "overlap_param_gather": distributed}
model = DistributedDataParallel(
    config,
    DistributedDataParallelConfig(overlap_grad_reduce=True, grad_reduce_in_fp32=True, **sharding),
    Float16Module(config, gpt) if bf16 else gpt,
)
config.no_sync_func = model.no_sync
if args.optimizer:
    settings = OptimizerConfig(lr=1e-3, bf16=True, params_dtype=dtype, **sharding)
    optimizer = get_megatron_optimizer(settings, [model])
else:
    optimizer = torch.optim.Adam(model.parameters())
texts = torch.Generator().manual_seed(0)


def forward_step(_batches, model):
    tokens = torch.randint(WORDS, (BATCH, LENGTH), generator=texts).cuda()
    positions = torch.arange(LENGTH, device="cuda").expand(BATCH, -1)
    mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda").triu(1)
    return model(tokens, positions, mask, labels=tokens), lambda losses: (losses.mean(), {})


for _ in range(100):
    model.zero_grad_buffer()
    get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=None,
        model=model,
        num_microbatches=4,
        seq_length=LENGTH,
        micro_batch_size=BATCH,
        forward_only=False,
    )
    for parameter in () if args.optimizer else model.parameters():
        parameter.grad = parameter.main_grad
    optimizer.step()
    optimizer.zero_grad()
