"""The bundled gate: a small token-level network that ONNX Runtime runs on one CPU core."""

from pathlib import Path

BUNDLED_DIRECTORY = Path(__file__).parent
WEIGHTS_FILE = "lite.onnx"
