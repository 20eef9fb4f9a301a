#!/bin/sh
# Step 2, on the kind of GPU that will serve: TensorRT plans, built inside the serving image.
#   export/to_tensorrt.sh ONNX_DIR PLAN_DIR [--calibration REQUESTS] [--cuda-graphs]
set -eu
usage() {
    echo "usage: $0 ONNX_DIR PLAN_DIR [--calibration REQUESTS] [--cuda-graphs]" >&2
    exit 2
}
[ $# -ge 2 ] || usage
graphs=$(realpath -e "$1") || usage
plans=$(realpath -m "$2") || usage
requests='' cuda_graphs=''
shift 2
while [ $# -gt 0 ]; do
    case $1 in
    --calibration) requests=$(realpath -e "${2:-}") && shift || usage ;;
    --calibration=*) requests=$(realpath -e "${1#*=}") ;;
    --cuda-graphs) cuda_graphs=$1 ;;
    *) usage ;;
    esac
    shift
done
inside=/requests/$(basename "$requests")
mkdir -p "$(dirname "$plans")"

docker build --file "$(dirname "$0")/Dockerfile" --tag h2ce "$(dirname "$0")/.."
# The parent is mounted, because the finished folder takes its place by a rename.
docker run --rm --gpus 1 --user "$(id -u):$(id -g)" \
    --volume "$graphs:/graphs:ro" --volume "$(dirname "$plans"):/out" \
    ${requests:+--volume "$requests:$inside:ro"} \
    h2ce build /graphs "/out/$(basename "$plans")" --timing-cache /out/h2ce.timing \
    ${requests:+--calibration "$inside"} $cuda_graphs
