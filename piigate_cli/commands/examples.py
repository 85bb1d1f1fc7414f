"""`piigate examples`."""

import shutil
from argparse import Namespace
from pathlib import Path

from ..options import Options, Report, build_output_option

SUMMARY = "copy the example configs and texts into a directory"
OPTIONS: Options = build_output_option("a new directory", required=True)


def run(options: Namespace) -> Report:
    from spacy_piigate.atomic import check_new_directory, write_atomically

    check_new_directory(options.output)
    package = Path(__file__).parent.parent
    # A wheel has the directories inside the package, and a clone beside it.
    source = package / "bundled" if (package / "bundled").is_dir() else package.parent
    with write_atomically(options.output) as temporary_path:
        for name in ("configs", "examples"):
            shutil.copytree(source / name, temporary_path / name)
    return {"written": sorted(str(path) for path in options.output.glob("*/*"))}
