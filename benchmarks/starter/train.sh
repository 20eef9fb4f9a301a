#!/usr/bin/env bash
# Train the starter further, and distil its cascade: train.sh PLACES_FOLDER WORK_FOLDER [OPTION...]
# The options go to `h2ce train` and `h2ce distill`, as `--device cuda` does. Run it again to resume.
# SHARE=0.02 draws that share of the requests, for a trial.
set -euo pipefail
places=$1 work=$2 options=(--mixed-precision "${@:3}")
here=$(dirname "$0")

python "$here/catalogues.py" "$places" "$work/catalogues"
schema=$work/$(npm pack @openstreetmap/id-tagging-schema@6.19.2 --silent --pack-destination "$work")
scaled() { python -c "print(max(60, round($1 * ${SHARE:-1})))"; }

# synthesized REQUESTS CANDIDATES SEED CATALOGUE... A real catalogue counts twice, beside the invented.
synthesized() {
    local catalogues=() name
    for name in "${@:4}"; do catalogues+=("$work/catalogues/$name.jsonl"); done
    rm -f "$work/draft.jsonl"
    h2ce synthesize "${catalogues[@]}" -o "$work/draft.jsonl" \
        --requests "$(scaled "$1")" --candidates "$2" --seed "$3"
    cat "$work/draft.jsonl"
}
# presets REQUESTS CANDIDATES SEED PART, in the map editor's words.
presets() { python "$here/presets.py" "$schema" "$places" "$(scaled "$1")" "${@:2}"; }
# mixed REQUESTS CANDIDATES SEED
mixed() {
    synthesized $(($1 * 3 / 4)) "$2" "$3" {boulder,munich,porto,us_sample}{,} invented
    presets $(($1 / 4)) "$2" "$3" all
}
# train MODEL DATA OUTPUT OPTION...
train() {
    [ -e "$work/$3" ] || h2ce train "$1" "$work/$2" "$work/$3" "${@:4}" "${options[@]}" \
        --lower-case --lora-rank 16 --learning-rate 8e-4 --batch-size 128 --dropout 0 \
        --pass-tokens 65536 --save-precision fp16
}

# For the same work, many small requests show more wordings than a few large ones.
mixed 300000 6 3 >"$work/singles.jsonl"
train starter singles.jsonl stage-1 --pairwise-epochs 0 --head-learning-rate 3e-3 --order-weight 3

{ mixed 120000 6 4 && mixed 120000 3 5; } >"$work/pairs.jsonl"
train "$work/stage-1" pairs.jsonl stages \
    --epochs 0 --pairwise-epochs 0.7 --head-learning-rate 2e-3 --pairs-from contenders

{
    synthesized 36000 12 6 {munich,porto,us_sample}{,} invented
    presets 12000 12 7 rest
    python "$here/short_queries.py" "$schema" "$work/catalogues" teach "$(scaled 12000)" 12 8
} >"$work/teach.jsonl"
# The screen is fitted on a city that it is not taught, and partly on rare kinds of place, so that it
# keeps enough where it is unsure.
{ synthesized 400 100 11 boulder && presets 200 100 12 eighth; } >"$work/fit.jsonl"

# Stage 2 settles near ties well, but overturns stage 1 on a bound of distance, so its margin is narrow.
h2ce distill "$work/stages" "$work/teach.jsonl" "$work/starter" --validation "$work/fit.jsonl" \
    --student starter --tokens 1000000000 --epochs 1.5 --learning-rate 5e-4 --step-candidates 768 \
    --contenders 3 --contender-margin 0.5 "${options[@]}"
