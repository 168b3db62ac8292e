#!/usr/bin/env bash
# Installs the wheel without extras into a new environment, checks its size, and runs the commands
# that need no extra, with the default model.
set -euo pipefail
cd "$(dirname "$0")/.."

MAX_SIZE_MB=1500
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

"${UV:-uv}" build --quiet --wheel --out-dir "$directory"
"${UV:-uv}" venv --quiet "$directory/venv"
"${UV:-uv}" pip install --quiet --python "$directory/venv" "$directory"/*.whl
cd "$directory"

size_mb=$(du -sm venv | cut -f1)
echo "The core environment takes $size_mb MiB."
((size_mb * 1049 / 1000 < MAX_SIZE_MB))
venv/bin/python -c 'import importlib.util; assert not importlib.util.find_spec("torch")'

venv/bin/groundsight demo -o demo
venv/bin/groundsight export demo uses.csv
venv/bin/groundsight review demo --results
