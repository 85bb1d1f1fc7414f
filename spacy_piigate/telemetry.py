"""Disables the telemetry of our dependencies."""

import os
import sys

# Each library reads its variable once, as it is imported.
_VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")

# This module is the first that the package imports.
WAS_ONNX_RUNTIME_IMPORTED_FIRST = "onnxruntime" in sys.modules and not os.environ.get(_VARIABLES[0])


def disable_telemetry() -> None:
    """Set the environment variables that disable telemetry, unless the user has set them."""
    for name in _VARIABLES:
        if not os.environ.get(name):
            os.environ[name] = "1"
    hub_constants = sys.modules.get("huggingface_hub.constants")
    if hub_constants and os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1":
        vars(hub_constants)["HF_HUB_DISABLE_TELEMETRY"] = True
