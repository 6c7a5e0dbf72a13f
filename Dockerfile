# docs/docker.md says how to build and run the images. Each GPU's target is `cpu` and one module,
# which a stage of its own builds. The last target is the default.

# Debian or Ubuntu.
ARG BASE_IMAGE=debian:bookworm-slim
ARG CUDA_VERSION=13.0.2
# Its glibc must be no newer than BASE_IMAGE's.
ARG CUDA_IMAGE=nvidia/cuda:${CUDA_VERSION}-devel-ubuntu22.04

# ---- The server ----

FROM ${BASE_IMAGE} AS server-build
WORKDIR /src
COPY Makefile ./
COPY webui/webui.mk webui/
COPY config/install-packages config/
RUN config/install-packages make && make packages
COPY . .
RUN make build/pagoda build/pagoda-media.so build/pagoda-sound.so CFLAGS=-O2
# The libraries' packages have other names in each release, so ask which ones these link.
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN objdump -p build/pagoda build/pagoda-media.so build/pagoda-sound.so \
    | awk '$1 == "NEEDED" { print "*/" $2 }' \
    | xargs dpkg-query --search | cut -d: -f1 | sort -u >build/packages

FROM ${BASE_IMAGE} AS cpu
COPY --from=server-build /src/build/packages /src/LICENSE /usr/local/share/pagoda/
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive xargs -a /usr/local/share/pagoda/packages \
        apt-get install -qq --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --non-unique --uid 1000 --home-dir /data pagoda \
    && install -d -o 1000 -g 1000 /data
COPY --from=server-build /src/build/pagoda /src/build/pagoda-media.so /src/build/pagoda-sound.so \
    /usr/local/bin/

# Variables, which flags beat. They beat a settings file, whose port the health check could not see.
ENV PAGODA_HOST=0.0.0.0 PAGODA_PORT=8080 PAGODA_KV_DIR=/data/kv HF_HOME=/data/huggingface \
    XDG_CACHE_HOME=/data/cache
USER 1000:1000
VOLUME /data
EXPOSE 8080
# The start period allows for a download, and ends at the first success. curl's 22 is an HTTP error
# status; any other failure may mean that the server speaks TLS.
HEALTHCHECK --start-period=6h --interval=30s --timeout=10s \
    CMD port=$(tr '\0' ' ' </proc/1/cmdline | sed -n 's/.* --port[ =]\([0-9]*\).*/\1/p'); \
        ask() { curl -fsSk --noproxy '*' "$1://localhost:${port:-${PAGODA_PORT:-8080}}/health"; }; \
        ask http || { [ $? != 22 ] && ask https; } || exit 1
ENTRYPOINT ["pagoda"]
CMD ["serve"]

# ---- Vulkan ----

FROM server-build AS vulkan-build
RUN make build/pagoda-vulkan.so CFLAGS=-O2

# Mesa drives AMD's and Intel's cards.
FROM cpu AS vulkan
USER root
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends libvulkan1 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/*
COPY --from=vulkan-build /src/build/pagoda-vulkan.so /usr/local/bin/
USER 1000:1000

# ---- CUDA ----

FROM ${CUDA_IMAGE} AS cuda-build
WORKDIR /src
COPY config/install-packages config/
RUN config/install-packages g++ make
COPY . .
RUN make build/pagoda-cuda.so CFLAGS=-O2

FROM cpu AS cuda
COPY --from=cuda-build /src/build/pagoda-cuda.so /usr/local/bin/
# NVIDIA's container toolkit mounts the host's driver: `compute` is libcuda, `utility` is nvidia-smi.
# The library path is that of NVIDIA's own images, for hosts that mount the driver there instead.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 CUDA_CACHE_PATH=/data/cuda
