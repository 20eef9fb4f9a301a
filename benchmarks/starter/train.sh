#!/usr/bin/env bash
# Make the starter, in WORK_FOLDER/starter: train.sh PLACES_FOLDER WORK_FOLDER [OPTION...]
# It starts from the weights of commit 02c4d2c, so it needs this repository's history, and npm.
# The options go to train.py: `--share 0.1` takes a tenth of the steps.
set -euo pipefail
places=$1 work=$2 here=$(dirname "$0")

mkdir -p "$work/start"
git -C "$here/../.." archive 02c4d2c:src/h2ce/starter | tar -x -C "$work/start"
npm pack --silent --pack-destination "$work" \
    @openstreetmap/id-tagging-schema@6.19.2 name-suggestion-index@9.0.20261121
python "$here/train.py" "$work/start" "$places" "$work" "$work/starter" "${@:3}"
