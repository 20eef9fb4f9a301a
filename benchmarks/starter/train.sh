#!/usr/bin/env bash
# Train the starter a further round, on two cores: train.sh PLACES_FOLDER WORK_FOLDER [MODEL].
# Run it again to resume.
set -euo pipefail
places=$1 work=$2 model=${3:-starter}

draw() {
    [ -e "$work/$1" ] || h2ce synthesize "$work"/catalogues/*.jsonl -o "$work/$1" "${@:2}"
}
train() {
    [ -e "$work/$3" ] || torchrun --standalone --nproc-per-node 2 -m h2ce train \
        "$1" "$work/$2" "$work/$3" "${@:4}" \
        --lora-rank 16 --dropout 0 --mixed-precision --save-every 60
}

python "$(dirname "$0")/catalogues.py" "$places" "$work/catalogues"

# For the same work, many small requests show more wordings than a few large ones.
draw fours.jsonl --requests 28000 --candidates 4 --seed 4
train "$model" fours.jsonl stage-1 --format h2ce \
    --pairwise-epochs 0 --batch-size 8 --head-learning-rate 3e-3 --order-weight 3

# A request of two always has an answer in it, so sixes teach the order among the rest.
draw twos.jsonl --requests 88000 --candidates 2 --seed 5
draw sixes.jsonl --requests 2000 --candidates 6 --seed 6
cat "$work"/{twos,sixes}.jsonl >"$work/pairs.jsonl"
train "$work/stage-1" pairs.jsonl starter \
    --epochs 0 --batch-size 16 --head-learning-rate 2e-3 --save-precision fp16
