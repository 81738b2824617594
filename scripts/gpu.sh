#!/usr/bin/env bash
# Runs the CUDA tests and the benchmarks from a bare checkout, on a machine that has PyTorch and a GPU.
# Usage: scripts/gpu.sh [STEP...]    Steps: tests job benchmarks (the default), training, defences and studies.
# Logs and JSON go to $RESULTS (default: results/). With no network, run scripts/stage_gpu.sh elsewhere first.
# Trained models are cached and interrupted training resumes, so a step that is cut short can be run again.
set -euo pipefail
cd "$(dirname "$0")/.."
results=${RESULTS:-results}
device=${DEVICE:-cuda}
mkdir -p "$results"
export PYTHONUNBUFFERED=1

site="$PWD/build/gpu-site"
rm -rf "$site"
if [ -d .stage/wheels ]; then
    python3 -m pip install --quiet --no-index --no-deps --target "$site" .stage/wheels/*.whl
else
    python3 -m pip install --quiet --no-deps --target "$site" -r benchmarks/requirements.txt
    python3 -m pip install --quiet -e ".[test]"
fi
export PYTHONPATH="$site"
if [ -f .stage/data.tar.gz.aa ]; then
    export ROBCAPS_DATA_DIR="$PWD/build/gpu-data"
    mkdir -p "$ROBCAPS_DATA_DIR"
    cat .stage/data.tar.gz.* | tar -C "$ROBCAPS_DATA_DIR" -xz
fi
# Without this the CUDA tests would all be skipped, and pass.
python3 -c "import torch; torch.zeros(1, device='$device')"

[ $# -gt 0 ] || set -- tests job benchmarks
for step in "$@"; do
    case $step in
    tests)
        python3 -m pytest -m cuda | tee "$results/tests.log"
        ;;
    job)
        python3 -m robcaps run --model deepcaps --attack vote-pgd --device "$device" --json >"$results/job.json"
        ;;
    benchmarks)
        python3 -m benchmarks --device "$device" --out "$results/benchmarks" | tee "$results/benchmarks.log"
        python3 -m benchmarks.attack_strength --device "$device" | tee "$results/strength.jsonl"
        ;;
    training)
        for model in ${MODELS:-deepcaps-64 yaocaps fmcaps shallowcaps}; do
            python3 -m robcaps train --model "$model" --dataset cifar10 --recipe fast --device "$device" --json |
                tee -a "$results/training.jsonl"
        done
        ;;
    defences)
        python3 -m benchmarks.defences --paper --device "$device" --out "$results/defences" |
            tee "$results/defences.jsonl"
        ;;
    studies)
        for dataset in ${DATASETS:-cifar10 gtsrb mnist40}; do
            python3 -m robcaps study robcaps --scale full --only "$dataset" --device "$device" --out "$results/full" |
                tee -a "$results/studies.log"
        done
        ;;
    *)
        echo "Unknown step '$step'. Choose from: tests job benchmarks training defences studies" >&2
        exit 2
        ;;
    esac
done
