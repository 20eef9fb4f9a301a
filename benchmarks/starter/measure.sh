#!/usr/bin/env bash
# Measure a starter: measure.sh DATA_FOLDER WORK_FOLDER guide|final [MODEL [PRECISION]]
# Choose by the `guide` half of the cases, and score the `final` half once, at the end.
set -euo pipefail
data=$1 work=$2 half=$3 model=${4:-starter} precision=${5:-bf16}
here=$(dirname "$0")
evaluate() { h2ce evaluate "$work/$1" --repository "$work/$2" --top-k 0 "${@:3}"; }

mkdir -p "$work"
h2ce export "$model" "$work/starter" --precision "$precision"
python "$here/../retrieved/build.py" "$data/places" "$work"
python "$here/behind_a_retriever.py" "$work/starter" "$work/$half.jsonl"

python "$here/cases/draw.py" "$half" "$data/places/monaco.jsonl" "$work/cases.jsonl"
evaluate cases.jsonl starter --by case --by language

python "$here/../quality/msrd.py" "$data/msrd" "$work/films.jsonl"
h2ce export cross-encoder/mmarco-mMiniLMv2-L12-H384-v1 "$work/backbone" --format h2ce --precision "$precision"
evaluate films.jsonl backbone --runs "$work/runs" >/dev/null
evaluate films.jsonl starter --against "$work/runs/stage-1.run"
