# Builds TensorRT plans and serves them. It holds no torch and no model. From the project's root:
#   docker build -f export/Dockerfile -t h2ce .
ARG TRITON=26.09
FROM nvcr.io/nvidia/tritonserver:${TRITON}-py3

COPY pyproject.toml README.md LICENSE /tmp/h2ce/
COPY src /tmp/h2ce/src
# A plan loads only in the TensorRT that built it, so Python's must be the one that the image's
# backend links. The image names that one in TRT_VERSION.
RUN python3 -m pip install --no-cache-dir '/tmp/h2ce[tensorrt,rest]' "tensorrt==${TRT_VERSION%%+*}" \
    && rm -r /tmp/h2ce

ENV H2CE_TRITON=/opt/tritonserver/bin/tritonserver
USER 1000
EXPOSE 8000 8001 8002
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "h2ce"]
CMD ["serve", "/models", "--host", "0.0.0.0"]
