# Three images. From the root of the checkout:
#   docker build --file deploy/docker/Dockerfile --target cpu|gpu|train --tag NAME .

# Any Debian 12 with Python 3.11 and its venv module, and any Ubuntu 24.04 with CUDA 13 and cuDNN 9.
ARG CPU_BASE=python:3.11-slim-bookworm
ARG GPU_BASE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04

FROM $CPU_BASE AS cpu
# The pygraphviz wheel links against these libraries, and needs a font to draw labels.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fontconfig-config fonts-dejavu-core \
        libexpat1 libglib2.0-0 libx11-6 libxext6 libxrender1 \
    && rm -rf /var/lib/apt/lists
# The base has no bytecode, and on a read-only root every process would compile its own.
RUN python3 -m compileall -q -x /site-packages/ "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"
RUN install --directory --owner=65532 --group=65532 /var/lib/policylens
RUN --mount=type=bind,target=/src python3 -m venv /opt/policylens \
    && /opt/policylens/bin/python -m pip install --no-cache-dir -c /src/constraints.txt "/src[cpu]" \
    && sh /src/deploy/docker/trim /opt/policylens
ENV PATH=/opt/policylens/bin:$PATH HOME=/tmp TMPDIR=/tmp \
    POLICYLENS_HOST=0.0.0.0 POLICYLENS_PORT=50051 POLICYLENS_STORE=/var/lib/policylens
USER 65532:65532
EXPOSE 50051
ENTRYPOINT ["policylens"]
CMD ["serve"]

FROM cpu AS train
# Torch's usual build brings several gigabytes of CUDA. Name an index of CPU builds to do without.
ARG PIP_EXTRA_INDEX_URL
USER root
RUN --mount=type=bind,target=/src \
    /opt/policylens/bin/python -m pip install --no-cache-dir -c /src/constraints.txt "/src[train]" \
    && sh /src/deploy/docker/trim /opt/policylens
USER 65532:65532

# ONNX Runtime's GPU build needs CUDA 13 and cuDNN 9. The `gpu` extra would add a second copy.
FROM $GPU_BASE AS gpu
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fontconfig-config fonts-dejavu-core \
        libexpat1 libglib2.0-0t64 libx11-6 libxext6 libxrender1 python3-venv \
    && rm -rf /var/lib/apt/lists
RUN install --directory --owner=65532 --group=65532 /var/lib/policylens
RUN --mount=type=bind,target=/src python3 -m venv /opt/policylens \
    && /opt/policylens/bin/python -m pip install --no-cache-dir -c /src/constraints.txt "/src[services]" onnxruntime-gpu \
    && sh /src/deploy/docker/trim /opt/policylens
ENV PATH=/opt/policylens/bin:$PATH HOME=/tmp TMPDIR=/tmp \
    POLICYLENS_HOST=0.0.0.0 POLICYLENS_PORT=50051 POLICYLENS_STORE=/var/lib/policylens
USER 65532:65532
EXPOSE 50051
ENTRYPOINT ["policylens"]
CMD ["serve"]
