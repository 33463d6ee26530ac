# podman build -t mirach:0.1.0 .
# podman build -t mirach:0.1.0-cuda --build-arg DEVICE=cuda .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

ARG DEVICE=cpu
# Triton compiles its launchers with a C compiler, against Python's headers, when they are first needed.
RUN case "$DEVICE" in cpu) ;; cuda) more="gcc libc6-dev python3-dev" ;; *) echo "DEVICE is cpu or cuda"; exit 1 ;; esac \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-venv $more \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin mirach \
    && python3 -m venv /opt/mirach
ENV PATH=/opt/mirach/bin:$PATH PIP_NO_CACHE_DIR=1

# Without `model` and `text`, the CPU image has no torch, and serves only indexes without a model.
ARG EXTRAS=kafka,redis,telemetry,operator,model,text
# The usual build of torch brings gigabytes of CUDA libraries. PyTorch's index of CPU builds has one without.
ARG CPU_TORCH_INDEX=
RUN --mount=type=bind,source=constraints.txt,target=/constraints.txt \
    case "$DEVICE,${CPU_TORCH_INDEX:+slim},$EXTRAS" in \
        cuda,*) pip install --constraint /constraints.txt torch triton ;; \
        *,slim,*model* | *,slim,*text*) pip install --constraint /constraints.txt --no-deps --index-url "$CPU_TORCH_INDEX" torch ;; \
    esac
RUN --mount=type=bind,target=/source \
    pip install --constraint /source/constraints.txt "/source[$EXTRAS]" \
    && NUMBA_CACHE_DIR=/tmp/learning python -m mirach.precompiled /opt/mirach/precompiled \
    && rm -rf /tmp/learning

# Everything that is written goes below HOME: compiled code of Numba's and of Triton's too.
ENV HOME=/tmp MIRACH_PRECOMPILED=/opt/mirach/precompiled PYTHONUNBUFFERED=1
# kopf and torch ask for the user's name, which an id of the cluster's choosing does not have.
ENV USER=mirach
# Where some clusters, such as GKE, put the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
ENTRYPOINT ["mirach"]
