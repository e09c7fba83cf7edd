# Targets: `producer` (API, drop folder, command line), `worker` (CPU) and `vllm` (NVIDIA GPU).

FROM python:3.11-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore \
    REELMILL_HOME=/data/reelmill HF_HOME=/data/models
RUN useradd --create-home --uid 10001 reelmill && install -d -o reelmill -g reelmill /data
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY reelmill reelmill
CMD ["reelmill", "--help"]

FROM base AS worker
RUN pip install ".[worker,search]"
WORKDIR /data
USER 10001
CMD ["reelmill", "worker"]

FROM base AS vllm
# Triton and torch.compile build their launchers at run time, with g++ and the base image's
# Python headers. The wheels bring CUDA's libraries.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
RUN pip install ".[vllm,search]"
# `video` brings in the driver's library for NVDEC.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
ENV VLLM_NO_USAGE_STATS=1 VLLM_CACHE_ROOT=/data/vllm TRITON_CACHE_DIR=/data/triton
WORKDIR /data
USER 10001
CMD ["reelmill", "worker"]

FROM base AS producer
RUN pip install ".[search]"
WORKDIR /data
USER 10001
