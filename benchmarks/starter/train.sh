#!/usr/bin/env bash
# Train the starter a further round, on two cores: train.sh PLACES_FOLDER WORK_FOLDER [MODEL].
# Run it again to resume.
set -euo pipefail
places=$1 work=$2 model=${3:-starter}
here=$(dirname "$0")

# draw NAME REQUESTS CANDIDATES SEED. A quarter of the requests are in the map editor's words.
draw() {
    [ -e "$work/$1.jsonl" ] && return
    local draft=$work/draft.jsonl
    rm -f "$draft"
    h2ce synthesize "$work"/catalogues/*.jsonl -o "$draft" \
        --requests $(($2 * 3 / 4)) --candidates "$3" --seed "$4"
    python "$here/presets.py" "$work/$schema" "$places" $(($2 / 4)) "$3" "$4" >>"$draft"
    mv "$draft" "$work/$1.jsonl"
}
train() {
    [ -e "$work/$3" ] || torchrun --standalone --nproc-per-node 2 -m h2ce train \
        "$1" "$work/$2" "$work/$3" "${@:4}" \
        --lora-rank 16 --dropout 0 --mixed-precision --save-every 60
}

python "$here/catalogues.py" "$places" "$work/catalogues"
schema=$(npm pack @openstreetmap/id-tagging-schema@6.19.2 --silent --pack-destination "$work")

# For the same work, many small requests show more wordings than a few large ones.
draw fours 26000 4 7
train "$model" fours.jsonl stage-1 --format h2ce \
    --pairwise-epochs 0 --batch-size 8 --head-learning-rate 3e-3 --order-weight 3

# A request of two always has an answer in it, so sixes teach the order among the rest.
draw twos 84000 2 8
draw sixes 2400 6 9
cat "$work"/{twos,sixes}.jsonl >"$work/pairs.jsonl"
train "$work/stage-1" pairs.jsonl starter \
    --epochs 0 --batch-size 16 --head-learning-rate 2e-3 --save-precision fp16
