"""Reads a YAML file of settings."""

from pathlib import Path
from typing import Any

import yaml

from ..errors import GateError


def read_yaml(path: Path | str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = yaml.safe_load(file)
    except (OSError, yaml.YAMLError) as error:
        raise GateError(f"Cannot read {path} as YAML. Fix this: {error}") from None
    if not isinstance(content, dict):
        raise GateError(f"{path} must hold a YAML mapping of settings. See the files in configs/.")
    return content
