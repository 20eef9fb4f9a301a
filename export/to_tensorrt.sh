#!/bin/sh
# Step 2, on the kind of GPU that will serve: TensorRT plans, built inside the serving image.
#   export/to_tensorrt.sh ONNX_DIR PLAN_DIR
set -eu
[ $# -eq 2 ] || { echo "usage: $0 ONNX_DIR PLAN_DIR" >&2; exit 2; }
graphs=$(realpath -e "$1")
plans=$(realpath -m "$2")
mkdir -p "$(dirname "$plans")"

docker build --file "$(dirname "$0")/Dockerfile" --tag h2ce "$(dirname "$0")/.."
# The parent is mounted, because the finished folder takes its place by a rename.
docker run --rm --gpus 1 --user "$(id -u):$(id -g)" \
    --volume "$graphs:/graphs:ro" --volume "$(dirname "$plans"):/out" \
    h2ce build /graphs "/out/$(basename "$plans")" --timing-cache /out/h2ce.timing
