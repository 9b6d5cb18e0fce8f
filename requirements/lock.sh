#!/bin/sh
# Rewrites the locks from pyproject.toml, keeping the pins that still fit. It needs uv; `--upgrade` moves them all.
set -eu
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The images and `make install` always have the extras that connect to other systems.
lock() {
    uv pip compile pyproject.toml --universal --python-version 3.11 --no-header --no-annotate --quiet \
        --extra delta --extra mlflow --extra postgres "$@"
}

cat requirements/*.txt >"$scratch/all.txt"
lock --group dev --extra gpu --extra pretrained --output-file "$scratch/all.txt" "$@"
# XGBoost asks for NCCL, which is large, but loads it only to train on several machines.
without_nccl="--no-emit-package nvidia-nccl-cu12"
lock --constraints "$scratch/all.txt" $without_nccl >requirements/runtime.txt
lock --constraints "$scratch/all.txt" $without_nccl --group dev --extra pretrained | grep -vxFf requirements/runtime.txt >requirements/dev.txt
lock --constraints "$scratch/all.txt" --extra gpu | grep -vxFf requirements/runtime.txt >requirements/gpu.txt
lock --constraints "$scratch/all.txt" $without_nccl --extra pretrained | grep -vxFf requirements/runtime.txt >requirements/pretrained.txt
