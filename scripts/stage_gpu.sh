#!/usr/bin/env bash
# Gathers in .stage/ what scripts/gpu.sh needs on a GPU machine that has PyTorch and no network.
# Usage: scripts/stage_gpu.sh [PYTHON_VERSION_THERE [DATA_DIR]]
# DATA_DIR, laid out as ROBCAPS_DATA_DIR, is packed in parts under 50 MB.
set -euo pipefail
cd "$(dirname "$0")/.."
rm -rf .stage
mkdir -p .stage/wheels

python3 -m pip wheel --quiet --no-deps --wheel-dir .stage/wheels .
python3 -m pip download --quiet --no-deps --only-binary=:all: --python-version "${1:-3.12}" \
    --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest .stage/wheels \
    -r benchmarks/requirements.txt \
    platformdirs lazy-loader safetensors click rich markdown-it-py mdurl pygments pytest pluggy iniconfig anyascii
if [ $# -ge 2 ]; then
    tar -C "$2" -cz . | split -b 48m - .stage/data.tar.gz.
fi
du -sh .stage
