"""A Qwen3.5 with random weights, in the real checkpoint's layout. It needs no download."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from spacy_piigate.scorers.llm.encoder import SYSTEM_PROMPT, USER_PROMPT

QUESTION = "Does this text contain personal or health identifiers that must be masked?"
FULL_SIZE = {
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "vocab_size": 248320,
}
TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "vocab_size": 4096,
}
_CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is false %}{{ '\n</think>\n\n' }}{% endif %}"
)
# Placeholders for the vision tower and the draft layer, which the scorer must ignore.
_UNUSED_WEIGHTS = ("model.visual.patch_embed.proj.bias", "mtp.norm.weight")
# As in Qwen's own tokenizer, punctuation takes the newlines after it.
_PRE_TOKENIZER_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def save_tokenizer(directory: Path, texts: list[str], size: int) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_PRE_TOKENIZER_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    prompt = [
        "system",
        "user",
        "assistant",
        "Yes",
        "No",
        "State:\n\n",
        SYSTEM_PROMPT,
        USER_PROMPT,
        QUESTION,
    ]
    tokenizer.train_from_iterator([*prompt * 100, *texts], trainer)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=_CHAT_TEMPLATE,
    ).save_pretrained(directory)


def save_checkpoint(
    directory: Path, sizes: dict[str, int], texts: list[str], device: str = "cpu", seed: int = 0
) -> None:
    """Save in the multimodal layout: two shards, with a prefix on the text model's weights."""
    rope = {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
    }
    rope["mrope_section"] = [11, 11, 10] if sizes["head_dim"] == 256 else [2, 1, 1]
    config = transformers.Qwen3_5Config(
        text_config={**sizes, "rope_parameters": rope, "tie_word_embeddings": True},
        tie_word_embeddings=True,
    )
    config.save_pretrained(directory)
    save_tokenizer(directory, texts, min(sizes["vocab_size"], 30_000))
    with torch.device("meta"):
        shapes = transformers.AutoModel.from_config(config.text_config).state_dict()
    torch.manual_seed(seed)
    names, files = list(shapes), {}
    half = (len(names) + 1) // 2
    for number, shard in enumerate((names[:half], names[half:]), 1):
        file = f"model.safetensors-0000{number}-of-00002.safetensors"
        weights = {
            f"model.language_model.{n}": _draw_weights(n, shapes[n].shape, device) for n in shard
        }
        weights[_UNUSED_WEIGHTS[number - 1]] = torch.zeros(8)
        save_file(weights, directory / file, {"format": "pt"})
        files |= dict.fromkeys(weights, file)
        weights.clear()
    (directory / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": files})
    )


def _draw_weights(name: str, shape: torch.Size, device: str) -> torch.Tensor:
    values = torch.randn(shape, device=device).mul_(shape[-1] ** -0.5 if len(shape) > 1 else 0.3)
    # A slow decay, or a linear block would forget the text before the prompt ends.
    values -= 5 * name.endswith("A_log")
    return values.bfloat16().cpu()


def build_random_head(
    model: str | Path, block: int, n_blocks: int, size: int, seed: int = 0
) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    return {
        "model": str(model),
        "text": QUESTION,
        "options": ["Yes", "No"],
        "method": "head:ridge",
        "layer": 0,
        "layer_abs": block,
        "n_blocks": n_blocks,
        "hidden_size": size,
        "temperature": 0.7,
        "W": (rng.normal(size=(size, 2)) / size**0.5).tolist(),
        "b": [0.2, -0.1],
        "mean": rng.normal(0, 0.1, size).tolist(),
        "scale": rng.uniform(1, 2, size).tolist(),
    }
