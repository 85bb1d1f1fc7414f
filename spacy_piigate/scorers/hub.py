"""Downloads from the Hugging Face Hub."""

import re
from fnmatch import fnmatch
from pathlib import Path

from ..errors import GateError


def is_repo_id(name: str) -> bool:
    """Return whether `name` has the form `owner/name` and is not a mistyped path."""
    id_match = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    suffix_match = re.search(r"(?i)\.(jsonl?|[ct]sv|txt|gz|parquet)$", name)
    return bool(id_match) and not suffix_match and not Path(name).parent.exists()


def download(
    repo: str, patterns: list[str], revision: str | None = None, kind: str = "model"
) -> Path:
    """Download at least one file matching `patterns`. Return the directory, named by its commit."""
    import huggingface_hub

    try:
        directory = huggingface_hub.snapshot_download(
            repo, repo_type=kind, revision=revision, allow_patterns=patterns
        )
    except Exception as error:
        raise GateError(
            f"Could not download {repo} from huggingface.co ({type(error).__name__}). Check the "
            "name, the network and HF_TOKEN, or download it elsewhere and give its local path."
        ) from None
    file_names = (str(path.relative_to(directory)) for path in Path(directory).rglob("*"))
    if not any(fnmatch(name, pattern) for name in file_names for pattern in patterns):
        arguments = "its name and --split" if kind == "dataset" else "its name and revision"
        raise GateError(
            f"{repo} on huggingface.co has none of the files needed ({', '.join(patterns)}). "
            f"Check {arguments}, or give the local path of one that has."
        )
    return Path(directory)
