#!/bin/sh
# Step 1, on any machine with h2ce[export]: FP16 ONNX graphs, as a repository.
#   export/to_onnx.sh MODEL ONNX_DIR [--format F]
set -eu
exec h2ce export --engine onnxruntime --precision fp16 "$@"
