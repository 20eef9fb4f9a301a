# Builds TensorRT plans and serves them. It holds no torch and no model. From the project's root:
#   docker build -f export/Dockerfile -t h2ce .
# Release 26.09 is built on CUDA 13.4. docs/gpu.md has the driver that this needs.
ARG TRITON=26.09
FROM nvcr.io/nvidia/tritonserver:${TRITON}-py3 AS installed

COPY pyproject.toml constraints.txt README.md LICENSE /tmp/h2ce/
COPY src /tmp/h2ce/src
# A plan loads only in the TensorRT that built it, so Python's must be the one that the image's
# backend links. The image names that one in TRT_VERSION. All else is pinned by the constraints.
RUN PIP_CONSTRAINT=/tmp/h2ce/constraints.txt PIP_BUILD_CONSTRAINT=/tmp/h2ce/constraints.txt \
    python3 -m pip install --no-cache-dir '/tmp/h2ce[tensorrt,rest]' "tensorrt==${TRT_VERSION%%+*}" \
    && rm -r /tmp/h2ce

ENV H2CE_TRITON=/opt/tritonserver/bin/tritonserver
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "h2ce"]

# For export/prove.py, as --target measuring.
FROM installed AS measuring
RUN python3 -m pip install --no-cache-dir perf-analyzer==2.60.0
USER 1000

FROM installed
USER 1000
# With a key in H2CE_API_KEY, no port ranks without it. The HTTP rerank API needs one, and takes
# 8080 if it is given --rest-port 8080.
EXPOSE 8000 8001 8002 8080
CMD ["serve", "/models", "--host", "0.0.0.0"]
