#!/bin/sh
# One step under plain `docker run`, as any other orchestrator would start it.
# Usage, in the folder that holds the data: without_kfp.sh IMAGE FILE
set -eu

"${SHAPELINE_ENGINE:-docker}" run --rm --network none --user "$(id -u):$(id -g)" --volume "$PWD:/work" "$1" \
    step ingest --train-data "$2" --table table --settings '{"split": {"eval": 0.1, "test": 0.1}}'
