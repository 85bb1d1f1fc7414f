"""Loads the first blocks of a Qwen3.5, Qwen3 or Llama checkpoint, and nothing else of it."""

import copy
import hashlib
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open

from ...errors import GateError, check_names
from ...setting_syntax import format_setting
from .. import hub
from .model import Model

_MODEL_TYPES = ("qwen3_5_text", "qwen3", "llama")
_DTYPES = ("bfloat16", "float16", "float32")
# The key prefix of the text model in a multimodal, a causal and a bare checkpoint.
_KEY_PREFIXES = ("model.language_model.", "language_model.", "model.", "")
_INDEX_FILE = "model.safetensors.index.json"
_SMALL_FILES = ["*config.json", "token*", "vocab.json", "merges.txt", "*.jinja", _INDEX_FILE]


def resolve_device(device: str | None, dtype: str | None) -> tuple[torch.device, str]:
    """Validate both settings. The defaults are CUDA and bfloat16 with a GPU, else float32."""
    try:
        resolved = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise GateError(f'Unknown device {device!r}. Use "cpu", "cuda" or "cuda:N".')
    is_cuda = resolved.type == "cuda"
    if is_cuda and (resolved.index or 0) >= torch.cuda.device_count():
        raise GateError(
            f"The device {device!r} needs a CUDA GPU, and torch sees {torch.cuda.device_count()}. "
            f"Install a CUDA build of torch, or use {format_setting('device', 'cpu')} or "
            f"{format_setting('model', 'lite')}."
        )
    dtype = dtype or ("bfloat16" if is_cuda else "float32")
    check_names([dtype], _DTYPES, "dtype")
    return resolved, dtype


class Checkpoint:
    """A local directory or a Hub repo. Weights are fetched only when `load` needs them."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        if Path(name).expanduser().is_dir():
            self.directory = Path(name).expanduser().resolve()
            self.name, self.revision = str(self.directory), None
        elif name.count("/") == 1 and name[0].isalnum():
            self.directory = hub.download(name, _SMALL_FILES, revision)
            self.name, self.revision = name, self.directory.name
        else:
            raise GateError(
                f"There is no model directory {name!r}. Give its path, as in "
                f"{format_setting('base_model', 'DIRECTORY')}."
            )
        try:
            self.config: Any = transformers.AutoConfig.from_pretrained(
                self.directory
            ).get_text_config()
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(self.directory)
        except (OSError, ValueError) as error:
            raise self._build_load_error(str(error).splitlines()[0]) from None
        has_sliding_window = "sliding_attention" in (
            getattr(self.config, "layer_types", None) or ()
        )
        if self.config.model_type not in _MODEL_TYPES or has_sliding_window:
            raise GateError(
                f"{name} is a {self.config.model_type} model. Use a Qwen3.5, Qwen3 or Llama model "
                "with full attention."
            )
        # Without its files, transformers builds a tokenizer that reads every text as nothing.
        if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder) + 1:
            raise self._build_load_error("its tokenizer has no vocabulary")

    def load(self, block_count: int, device: torch.device, dtype: str) -> tuple[Model, str]:
        """Return the first `block_count` blocks of the text model, and their fingerprint."""
        source = _build_empty_model(self.config, block_count)
        weight_dtype = getattr(torch, dtype)
        digest = hashlib.sha256()
        try:
            files = self._list_weight_files()
            prefix = next((p for p in _KEY_PREFIXES if f"{p}embed_tokens.weight" in files), "")
            required = {name: files[prefix + name] for name in sorted(source.state_dict())}
            self._fetch(sorted(set(required.values())))
            for name, file in required.items():
                with safe_open(self.directory / file, "pt") as tensors:
                    tensor = tensors.get_tensor(prefix + name)
                # A sample of every tensor distinguishes any other training run, in milliseconds.
                digest.update(
                    tensor.flatten()[:: tensor.numel() // 4096 | 1].float().numpy().tobytes()
                )
                weights = {name: tensor.to(device, weight_dtype, copy=True)}
                source.load_state_dict(weights, strict=False, assign=True)
            return Model(source), digest.hexdigest()
        except torch.OutOfMemoryError:
            raise GateError(
                f"{self.name} does not fit on {device}. Free the GPU, or use "
                f"{format_setting('model', 'lite')}."
            ) from None
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            raise self._build_load_error(f"{type(error).__name__}: {error}") from None

    def _list_weight_files(self) -> dict[str, str]:
        if (self.directory / _INDEX_FILE).exists():
            return dict(json.loads((self.directory / _INDEX_FILE).read_bytes())["weight_map"])
        self._fetch(["model.safetensors"])
        with safe_open(self.directory / "model.safetensors", "pt") as tensors:
            return dict.fromkeys(tensors.keys(), "model.safetensors")

    def _fetch(self, files: list[str]) -> None:
        if self.revision and not all((self.directory / file).exists() for file in files):
            hub.download(self.name, files, self.revision)

    def _build_load_error(self, cause: str) -> GateError:
        return GateError(
            f"Cannot load the model {self.name} ({cause}). It needs its config, tokenizer and "
            "safetensors files: download it again."
        )


def _build_empty_model(config: Any, block_count: int) -> Any:
    """Build the first `block_count` blocks without weights. Only a whole model has a final norm."""
    truncated = copy.deepcopy(config)
    truncated.num_hidden_layers = block_count
    if getattr(truncated, "layer_types", None):
        truncated.layer_types = truncated.layer_types[:block_count]
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(truncated)
    if block_count < config.num_hidden_layers:
        model.norm = None
    return model
