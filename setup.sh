#!/usr/bin/env bash
# Sets up .venv in this clone if that is not done yet, then runs the arguments in it.
#   ./setup.sh piigate --help      the package, all its commands and spaCy's English models
#   ./setup.sh --dev pytest        those, and everything that tests and benchmarks need
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
venv=$root/.venv
extra=commands
stamp=$venv/installed
if [ "${1:-}" = --dev ]; then
  extra=test
  stamp=$venv/installed-dev
  shift
fi

install_model() {
  python -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$1'))" && return
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$venv/conda" --no-deps -c conda-forge "spacy-model-$1=3.8"
    find "$venv/conda" -maxdepth 4 -name "$1*" -prune -not -path '*/conda-meta/*' \
      -exec cp -R {} "$(python -c "import sysconfig; print(sysconfig.get_path('purelib'))")" \;
    rm -rf "$venv/conda"
  else
    python -m spacy download "$1"
  fi
}

[ -x "$venv/bin/python" ] || "python$(cat "$root/.python-version")" -m venv "$venv"
export PATH=$venv/bin:$PATH VIRTUAL_ENV=$venv
if [ ! "$stamp" -nt "$root/setup.cfg" ]; then
  {
    pip install -q -e "$root[$extra]"
    install_model en_core_web_lg
    install_model en_core_web_sm
    [ "$extra" = commands ] || install_model en_core_web_trf
  } >&2
  touch "$stamp"
fi
[ $# -eq 0 ] || exec "$@"
