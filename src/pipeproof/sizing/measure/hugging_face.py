"""A Hugging Face config.json as a task: a causal language model on full sequences."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pipeproof.core.errors import InputError, quoted
from pipeproof.core.findings import Place
from pipeproof.core.limits import MAX_SPEC_BYTES
from pipeproof.processes.loader import users_code
from pipeproof.run.model.task import Colwise, Even, Rowwise, Task, TensorParallel
from pipeproof.sizing.options import Sizing
from pipeproof.text.files import read_text
from pipeproof.text.json_text import parse_json

_STYLES: Mapping[str, Colwise | Rowwise] = {"colwise": Colwise(), "rowwise": Rowwise()}


def config_task(sizing: Sizing, tp: int) -> Task:
    path = Path(sizing.model or "")
    path = path / "config.json" if path.is_dir() else path
    place = Place(str(path))
    written = parse_json(read_text(path, MAX_SPEC_BYTES), str(path))
    if not isinstance(written, dict) or not isinstance(written.get("model_type"), str):
        raise InputError("this is no Hugging Face config: it names no `model_type`", place)
    if sizing.sequence_length is None:
        raise InputError("a config.json needs --sequence-length, which decides its activations")
    try:
        import transformers
    except ModuleNotFoundError:
        raise InputError("a config.json needs transformers: pip install transformers") from None
    if written["model_type"] not in transformers.CONFIG_MAPPING and not sizing.trust_remote_code:
        advice = "its own code runs only with --trust-remote-code"
        raise InputError(
            f"transformers {transformers.__version__} has no model {quoted(written['model_type'])}"
            + (f"; {advice}" if "auto_map" in written else ""),
            place,
        )
    trust = {"trust_remote_code": sizing.trust_remote_code}
    with users_code("reading it", path):
        config = transformers.AutoConfig.from_pretrained(
            path.absolute().parent, _configuration_file=path.name, local_files_only=True, **trust
        )
        text = config.get_text_config()
        config.use_cache = text.use_cache = False

    def whole() -> Any:
        own = deepcopy(config)  # building takes `gradient_checkpointing` out of it
        return transformers.AutoModelForCausalLM.from_config(own, dtype=torch.float32, **trust)

    with users_code("building its network", path), torch.device("meta"):
        outline = whole()
    plan = _plan_of(outline, text, place) if tp > 1 else None

    def model() -> nn.Module:
        built: nn.Module = whole()
        for name in _gathered(outline) if plan else ():
            built.get_submodule(name).register_forward_hook(
                lambda _layer, _inputs, part: torch.cat([part] * tp, -1)
            )
        return built

    shape = (sizing.microbatch_size or 1, sizing.sequence_length)
    return Task(
        model=model,
        batch=lambda _step, _microbatch: torch.ones(shape, dtype=torch.long),
        loss=lambda model, tokens: model(input_ids=tokens, labels=tokens).loss,
        split=Even(_layers_of(outline, place)),
        tensor_parallel=plan,
    )


def _layers_of(model: nn.Module, place: Place) -> str:
    sizes: dict[str, int] = {
        name: sum(parameter.numel() for parameter in module.parameters())
        for name, module in model.named_modules()
        if isinstance(module, nn.ModuleList)
    }
    if not sizes:
        raise InputError("its network has no list of layers to cut; write a task for it", place)
    return max(sizes, key=sizes.__getitem__)


def _plan_of(model: Any, config: Any, place: Place) -> TensorParallel:
    """Whatever the family cuts in another way, such as experts, stays whole."""
    layers = {
        name: _STYLES[style] for name, style in (model.tp_plan or {}).items() if style in _STYLES
    }
    if not layers:
        raise InputError("its network has no plan for --tp; write a task that gives one", place)
    layers |= dict.fromkeys(_gathered(model), Colwise())
    heads = getattr(config, "num_key_value_heads", getattr(config, "num_attention_heads", None))
    return TensorParallel(layers, heads)


def _gathered(model: Any) -> list[str]:
    """The head, where its weight is its own and is cut, and every rank gets all its logits."""
    head = model.get_output_embeddings()
    tied = head is None or head.weight is model.get_input_embeddings().weight
    return [
        name
        for name, module in model.named_modules()
        if module is head and not tied and model.tp_plan.get(name) == "colwise_gather_output"
    ]
