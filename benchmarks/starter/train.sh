#!/usr/bin/env bash
# Train the starter: train.sh PLACES_FOLDER WORK_FOLDER. Run it again to resume.
set -euo pipefail
places=$1 work=$2

if [ ! -e "$work/train.jsonl" ]; then
    python "$(dirname "$0")/catalogues.py" "$places" "$work/catalogues"
    h2ce synthesize "$work"/catalogues/*.jsonl -o "$work/train.jsonl" --requests 20000 --candidates 6
fi
h2ce train cross-encoder/mmarco-mMiniLMv2-L12-H384-v1 "$work/train.jsonl" "$work/starter" \
    --format h2ce --lora-rank 12 --learning-rate 5e-4 --head-learning-rate 3e-3 --order-weight 2 \
    --pairwise-epochs 0.6 --dropout 0 --mixed-precision --save-precision fp16
