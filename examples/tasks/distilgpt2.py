"""Fine-tunes the pretrained distilgpt2, with its tied embeddings, on Python's language reference.

    pip install transformers
    pipeproof run 1f1b --pp 2 --microbatches 2 --steps 2 --learning-rate 5e-5 \
        --model examples/tasks/distilgpt2.py:task
"""

from pydoc_data.topics import topics

from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch.nn import functional
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from pipeproof.task import Colwise, Even, Rowwise, Task, TensorParallel

NAME = "distilbert/distilgpt2"
LENGTH = 48
PADDING = -100


def task():
    config = GPT2Config.from_pretrained(NAME, use_cache=False)
    checkpoint = safe_open(hf_hub_download(NAME, "model.safetensors"), "pt")
    tokenizer = AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>")
    passages = [" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")]
    paragraphs = [text for text in passages if len(text) > 100 and text.endswith(".")]

    def batch(step, microbatch):
        text = paragraphs[(97 * step + microbatch) % len(paragraphs)]
        encoded = tokenizer(
            text, max_length=LENGTH + 1, truncation=True, padding="max_length", return_tensors="pt"
        )
        targets = encoded.input_ids.masked_fill(encoded.attention_mask == 0, PADDING)
        return encoded.input_ids[:, :-1], targets[:, 1:]

    def loss(model, batch):
        tokens, targets = batch
        # Padding comes last, where causal attention hides it without a mask.
        logits = model(input_ids=tokens).logits
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    return Task(
        model=lambda: GPT2LMHeadModel(config),
        weights=lambda name, shape: checkpoint.get_tensor(name),
        batch=batch,
        loss=loss,
        count=lambda batch: (batch[1] != PADDING).sum(),
        split=Even("transformer.h"),
        tensor_parallel=TensorParallel(
            {
                "transformer.h.*.attn.c_attn": Colwise(parts=3),
                "transformer.h.*.attn.c_proj": Rowwise(),
                "transformer.h.*.mlp.c_fc": Colwise(),
                "transformer.h.*.mlp.c_proj": Rowwise(),
            },
            heads=config.n_head,
            divide=["transformer.h.*.attn.split_size"],
            sequence=("transformer.drop", "transformer.ln_f"),
        ),
    )
