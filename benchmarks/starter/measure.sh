#!/usr/bin/env bash
# Measure a starter beside its backbone: measure.sh DATA_FOLDER WORK_FOLDER [MODEL [PRECISION]]
set -euo pipefail
data=$1 work=$2 model=${3:-starter} precision=${4:-bf16}
here=$(dirname "$0")

mkdir -p "$work"
python "$here/cases.py" "$data/places/monaco.jsonl" "$work/cases.jsonl"
python "$here/../msrd.py" "$data/msrd" "$work/films.jsonl"
h2ce export cross-encoder/mmarco-mMiniLMv2-L12-H384-v1 "$work/backbone" --format h2ce --precision "$precision"
h2ce export "$model" "$work/starter" --precision "$precision"

for set in cases films; do
    groups=()
    [ $set = cases ] && groups=(--by case --by language)
    h2ce evaluate "$work/$set.jsonl" --repository "$work/backbone" --runs "$work/$set" >/dev/null
    h2ce evaluate "$work/$set.jsonl" --repository "$work/starter" --top-k 10 \
        --against "$work/$set/stage-1.run" "${groups[@]}"
done

# The cascade, on requests large enough for its screen.
python "$here/cases.py" "$data/places/monaco.jsonl" "$work/hundreds.jsonl" 35 0 100
rm -f "$work/graded.jsonl"
h2ce synthesize "$data/places/monaco.jsonl" -o "$work/graded.jsonl" --requests 150 --candidates 100 --seed 5
h2ce evaluate "$work/hundreds.jsonl" --repository "$work/starter" --top-k 10 --by case --by language
h2ce evaluate "$work/graded.jsonl" --repository "$work/starter" --top-k 10 --relevant-from 30
