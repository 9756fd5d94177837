# The environment of `archwright image`, for those who prefer `docker build`. With the wheel in
# wheels/, run this from the top of the repository, on a machine with the wheel's CPU:
#
#   docker build -f docker/Dockerfile --build-arg ARCH=12.1a -t vllm:sm121a .

ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN --mount=type=bind,source=docker,target=/docker \
    apt-get update \
    && sed 's/#.*//' /docker/packages.txt \
    | DEBIAN_FRONTEND=noninteractive xargs apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source,rw \
    python3 -m venv /opt/archwright \
    && /opt/archwright/bin/pip install --no-cache-dir /source \
    && ln -s /opt/archwright/bin/archwright /usr/local/bin/archwright

ARG ARCH=12.1a
# Further options of `archwright install`, such as `--version V` or `--warm wheels/ARCHIVE`.
ARG OPTIONS=
RUN --mount=type=bind,source=wheels,target=/source/wheels \
    --mount=type=cache,target=/var/cache/archwright \
    cd /source \
    && ARCHWRIGHT_CACHE=/var/cache/archwright archwright install --arch "${ARCH}" --venv /opt/vllm ${OPTIONS}

# The rest repeats [container] in image.toml, which gives the reasons.
RUN install -d -m 1777 /root /root/.cache /root/.cache/huggingface /root/.cache/vllm /vllm-workspace

ARG CUDA=13.0
ENV HOME=/root \
    LANG=C.UTF-8 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    NVIDIA_REQUIRE_CUDA=cuda>=${CUDA} \
    NVIDIA_VISIBLE_DEVICES=all \
    PATH=/opt/vllm/bin:${PATH} \
    PYTHONPYCACHEPREFIX=/tmp/pycache \
    USER=vllm \
    VIRTUAL_ENV=/opt/vllm
LABEL org.opencontainers.image.title=vllm archwright.arch=${ARCH}
WORKDIR /vllm-workspace
EXPOSE 8000
ENTRYPOINT ["vllm", "serve"]
CMD []
