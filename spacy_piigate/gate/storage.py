"""Finds, reads and writes the fields of a gate. docs/architecture.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from ..atomic import write_atomically
from ..errors import GateError, require_extra
from ..scorers import hub, lite, published_head
from ..scorers.base import Cascade
from ..scorers.linear_head import Encoder, HeadScorer, LinearHead
from ..scorers.lite.scorer import LiteScorer, get_shared_scorer
from ..setting_syntax import format_setting
from .entities import DEFAULT_ACCEPT_THRESHOLD, DEFAULT_ENTITIES, PII, POLICY_TYPES

FORMAT = 3
GATE_FILE = "gate.json"
HEAD_FILE = "gate.head.json"

Fields = dict[str, Any]
"""The arguments of `Gate`."""


class _SavedHead(BaseModel):
    encoder: dict[str, str | None]
    window: tuple[int, int]
    is_published: bool = False

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: tuple[int, int]) -> tuple[int, int]:
        size, overlap = window
        if not 0 <= overlap < size:
            raise ValueError("the overlap must be at least 0 and less than the size")
        return window


class _SavedFields(BaseModel):
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]]
    rules_out: tuple[str, ...]
    unit: Literal["span", "passage", "document"]
    passage_chars: int
    calibration: dict[str, Any] | None
    # Format 1 lacks these, and meant their defaults.
    entities: tuple[str, ...] = DEFAULT_ENTITIES
    language: str = "en"
    scripts: tuple[Annotated[str, Field(pattern=r"^\w+$")], ...] = ("Latin",)
    # Formats 1 and 2 lack this.
    accept_threshold: Annotated[float, Field(ge=0, le=1)] = DEFAULT_ACCEPT_THRESHOLD


class _SavedGate(_SavedFields):
    format: int
    head: _SavedHead | None
    sha256: dict[str, str]


def read_gate(
    model: str | Path = "lite",
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    base_model: str | Path | None = None,
) -> Fields:
    path = lite.BUNDLED_DIRECTORY if model == "lite" else Path(model).expanduser()
    if is_qwen := model in ("qwen", published_head.REPO):
        check_runtime(device, dtype)
        name = published_head.HEAD_FILE
        path, revision = hub.download(published_head.REPO, [name], revision) / name, None
    elif not path.exists() and hub.is_repo_id(str(model)):
        path = hub.download(str(model), [GATE_FILE, lite.WEIGHTS_FILE, "*.head.json"], revision)
        revision = None
    elif not path.exists():
        raise GateError(
            f'There is no gate {str(model)!r}. Use "lite", "qwen", a gate directory, an AnyJev '
            "head file or a Hugging Face repo id."
        )
    options = {"device": device, "dtype": dtype, "revision": revision, "base_model": base_model}
    if (path / GATE_FILE).exists():
        return _read_directory(path, options)
    path = _find_head_file(path)
    head = LinearHead.read(path)
    # An offline copy of the published head is recognized by its file name and its model.
    is_copy = (path.name, head.model) == (published_head.HEAD_FILE, published_head.BASE_MODEL)
    encoder = _load_encoder(head, read_gate()["scorer"], options)
    scorer = HeadScorer(head, encoder, is_published=is_qwen or is_copy)
    fields = build_head_fields(_verify_head(scorer))
    if is_qwen:
        fields["thresholds"][PII] = published_head.DEFAULT_THRESHOLD
    return fields


def build_head_fields(head: HeadScorer, rules_out: tuple[str, ...] = POLICY_TYPES) -> Fields:
    """Return a gate that cascades from the bundled `lite` to `head`, with no threshold for PII."""
    bundled = read_gate()
    thresholds = bundled["thresholds"].items()
    return bundled | {
        "scorer": Cascade(bundled["scorer"], head),
        "thresholds": {name: value for name, value in thresholds if name not in (PII, *rules_out)},
        "rules_out": rules_out,
        "unit": "document",
        "calibration": None,
    }


def _verify_head(head: HeadScorer) -> HeadScorer:
    if head.is_published:
        published_head.run_self_test(head)
    return head


def check_runtime(device: str | None, dtype: str | None) -> None:
    """Raise `GateError` before any download if a language model could not run here."""
    require_extra("qwen", "torch", "transformers")
    from ..scorers.llm.checkpoint import resolve_device

    resolve_device(device, dtype)


def _find_head_file(path: Path) -> Path:
    heads = sorted(path.glob("*.head.json")) if path.is_dir() else [path]
    if len(heads) != 1:
        raise GateError(
            f"{path} has no {GATE_FILE} and {len(heads)} *.head.json files. "
            "Name a saved gate's directory, or one head file."
        )
    return heads[0]


def _load_encoder(head: LinearHead, network: LiteScorer, options: Mapping[str, Any]) -> Encoder:
    if head.model.startswith("lite@"):
        _check_lite_options(options)
        if head.model != network.identity["base_model"]:
            raise GateError(
                "This head was fitted on other lite weights. Load its whole gate directory."
            )
        return network
    check_runtime(options["device"], options["dtype"])
    from ..scorers.llm.encoder import load_encoder

    return load_encoder(head, **options)


def _check_lite_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and (name, value) not in (("device", "cpu"), ("dtype", "float32")):
            raise GateError(
                f"{format_setting(name, str(value))} does not apply to lite, which runs on the "
                f"CPU. Leave it out, or use {format_setting('model', 'qwen')} on a GPU."
            )


def _read_directory(directory: Path, options: Mapping[str, Any]) -> Fields:
    try:
        content = json.loads((directory / GATE_FILE).read_bytes())
        version = content["format"]
        saved = _SavedGate.model_validate(content) if version in range(1, FORMAT + 1) else None
        files = {name: (directory / name).read_bytes() for name in content["sha256"] if saved}
        weights = saved and files[lite.WEIGHTS_FILE]
    except (OSError, KeyError, TypeError, ValueError) as error:
        cause = error.errors()[0]["loc"] if isinstance(error, ValidationError) else error
        raise _build_damage_error(directory, f"{type(error).__name__}: {cause}") from None
    if saved is None:
        raise GateError(
            f"{directory} has gate format {version}, and this version reads 1 to {FORMAT}. "
            "Upgrade spacy-piigate."
        )
    if _hash_files(files) != saved.sha256:
        raise GateError(
            f"The weights in {directory} are not those that its thresholds were set on. "
            "Restore the directory, or calibrate again."
        )
    fields = {name: getattr(saved, name) for name in _SavedFields.model_fields}
    try:
        fields["scorer"] = network = get_shared_scorer(weights)
    except MemoryError:
        raise
    # ONNX Runtime's errors share no base class of their own.
    except Exception as error:
        raise _build_damage_error(directory, f"{lite.WEIGHTS_FILE}: {error}") from None
    if unscored := saved.thresholds.keys() - set(network.outputs):
        raise _build_damage_error(
            directory, f"its weights give no score for {', '.join(sorted(unscored))}"
        )
    if saved.head is None:
        _check_lite_options(options)
        return fields
    head = LinearHead.read(directory / HEAD_FILE)
    if not head.model.startswith("lite@"):
        overrides = {name: value for name, value in options.items() if value is not None}
        options = {**saved.head.encoder, **overrides, "device": options["device"]}
    encoder = _load_encoder(head, network, options)
    scorer = HeadScorer(head, encoder, *saved.head.window, saved.head.is_published)
    return fields | {"scorer": Cascade(network, _verify_head(scorer))}


def _build_damage_error(directory: Path, cause: str) -> GateError:
    return GateError(
        f"The gate in {directory} is damaged ({cause}). Restore it, or save the gate again."
    )


def _hash_files(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def serialize_gate(fields: Fields) -> dict[str, bytes]:
    """Return the files of a gate, with `lite`'s weights so that no upgrade changes its scores."""
    scorer = fields["scorer"]
    stages: Any = (scorer.first, scorer.second) if isinstance(scorer, Cascade) else (scorer, None)
    network, head = stages
    files, saved_head = {lite.WEIGHTS_FILE: network.weights}, None
    if head:
        files[HEAD_FILE] = json.dumps(head.head.fields).encode()
        saved_head = {
            "encoder": head.encoder.identity,
            "window": [head.window_chars, head.overlap_chars],
            "is_published": head.is_published,
        }
    saved = {
        "format": FORMAT,
        **{name: fields[name] for name in _SavedFields.model_fields},
        "head": saved_head,
        "sha256": _hash_files(files),
    }
    return {**files, GATE_FILE: json.dumps(saved, indent=2).encode() + b"\n"}


def check_gate_target(directory: Path) -> None:
    """Raise `GateError` if `directory`, which saving replaces, holds anything but a gate."""
    gate_files = {GATE_FILE, HEAD_FILE, lite.WEIGHTS_FILE}
    if directory.exists() and (
        not directory.is_dir() or {path.name for path in directory.iterdir()} - gate_files
    ):
        raise GateError(
            f"{directory} contains something other than a gate. Save to a new or empty directory."
        )


def save_gate(fields: Fields, directory: Path) -> None:
    check_gate_target(directory)
    with write_atomically(directory) as partial:
        partial.mkdir()
        for name, content in serialize_gate(fields).items():
            (partial / name).write_bytes(content)
