"""The packages, texts and configurations with which real trainers train a tiny model offline."""

import json
import random
from pathlib import Path

from conformance.releases import installed

WORDS = ["<s>", "</s>", *(f"word{number}" for number in range(30))]
KERNELS = Path(__file__).with_name("plain_kernels")  # the three of flash-attn that nanotron calls
NANOTRON_UNUSED = "triton,grouped_gemm,numba,datatrove,flash_attn.bert_padding,flash_attn.modules"
_DATASETS = [
    *("datasets==3.6.0", "dill==0.3.8", "multiprocess==0.70.16", "pandas", "pyarrow", "pytz"),
    *("python-dateutil", "six", "xxhash", "requests", "urllib3", "charset-normalizer"),
]
_TRANSFORMERS = ["transformers==4.47.0", "tokenizers==0.21.0", "huggingface-hub==0.27.1"]
_NEEDS = {
    "torchtitan": [
        *("torchtitan==0.2.2", "einops", "tabulate", "torchdata", "tyro", "typeguard"),
        *("docstring-parser", "tensorboard", "absl-py", *_DATASETS),
    ],
    "deepspeed": [
        *("einops", "hjson", "msgpack", "py-cpuinfo", "annotated-types", "typing-inspection"),
        *("pydantic==2.14.4", "pydantic-core==2.50.5"),
    ],
    "picotron": [*_TRANSFORMERS, *_DATASETS],
    "nanotron": [
        "dacite",
        "einops",
        "torchtyping",
        "typeguard==2.13.3",
        *_TRANSFORMERS,
        *_DATASETS,
    ],
}


def packages_for(program):
    return installed(f"needs-of-{program}", _NEEDS[program])


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_tokenizer(folder):
    words = {"type": "WordLevel", "vocab": {w: n for n, w in enumerate(WORDS)}, "unk_token": "<s>"}
    tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    write_json(folder / "tokenizer.json", tokenizer | {"added_tokens": []})
    kind = {"tokenizer_class": "PreTrainedTokenizerFast"}
    write_json(folder / "tokenizer_config.json", kind | {"bos_token": "<s>", "eos_token": "</s>"})


def write_texts(path):
    chance = random.Random(0)
    texts = (" ".join(chance.choices(WORDS[2:], k=80)) for _ in range(50))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(json.dumps({"text": text}) for text in texts))


def for_torchtitan(folder):
    write_tokenizer(folder / "tokenizer")
    write_texts(folder / "tests/assets/c4_test/data.json")
    (folder / "job.toml").write_text(
        'model = { name = "llama3", flavor = "debugmodel", hf_assets_path = "tokenizer" }\n'
        'training = { steps = 2, seq_len = 16, local_batch_size = 4, dataset = "c4_test" }\n'
        "debug = { seed = 0 }\n"
    )


def for_picotron(folder, checkout, **distributed):
    import torch
    from safetensors.torch import save_file

    width, inner, layers = 16, 32, 4
    sizes = {"num_hidden_layers": layers, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = {"model_type": "llama", "hidden_size": width, "intermediate_size": inner, **sizes}
    for place in ("tiny", "hf_model/tiny"):
        write_json(folder / place / "config.json", model | {"vocab_size": len(WORDS)})
    write_tokenizer(folder / "tiny")
    write_texts(folder / "texts/train.json")
    shapes = {"embed_tokens": (len(WORDS), width), "norm": (width,)}
    of_a_layer = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (width,)),
        **{f"self_attn.{name}_proj": (width, width) for name in "qkvo"},
        **{f"mlp.{name}_proj": (inner, width) for name in ("gate", "up")},
        "mlp.down_proj": (width, inner),
    }
    shapes |= {f"layers.{n}.{name}": of_a_layer[name] for n in range(layers) for name in of_a_layer}
    (folder / "hf_model_safetensors").mkdir(exist_ok=True)
    weights = {f"model.{name}.weight": torch.ones(shape) for name, shape in shapes.items()}
    save_file(weights, folder / "hf_model_safetensors/model.safetensors")
    config = json.loads((checkout / "template/base_config.json").read_text())
    config["distributed"] |= distributed
    config["model"] |= {"name": "tiny", **sizes}
    config["dataset"]["name"] = "texts"
    config["training"] |= {"seq_length": 8, "micro_batch_size": 2, "gradient_accumulation_steps": 4}
    config["environment"] |= {"FLASH_ATTEN": "0", "HF_TOKEN": "unused"}
    write_json(folder / "config.json", config)


def for_nanotron(folder, checkout, file="config.yaml", **parallelism):
    import yaml

    config = yaml.safe_load((checkout / "examples/config_tiny_llama.yaml").read_text())
    write_tokenizer(folder / "tokenizer")
    config["tokenizer"]["tokenizer_name_or_path"] = "tokenizer"
    config["profiler"] = None
    config["parallelism"] |= {"pp": 2, "dp": 1, "tp": 1, **parallelism}
    config["tokens"] |= {"sequence_length": 32, "batch_accumulation_per_replica": 4}
    config["model"]["model_config"] |= {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "vocab_size": len(WORDS),
        "max_position_embeddings": 32,
    }
    (folder / file).write_text(yaml.safe_dump(config))
