# From the repository's root: docker build -f deploy/Dockerfile --target cpu .
FROM mambaorg/micromamba:2-debian12-slim AS source
USER root
WORKDIR /source
COPY .ci/conda.sh .ci/
COPY CMakeLists.txt CMakePresets.json ./
COPY client client
COPY cmake cmake
COPY core core
COPY deploy/build-program deploy/
COPY proto proto
COPY scripts/common.sh scripts/
COPY server server

FROM source AS build-cuda
RUN deploy/build-program cuda /opt/batchwire

FROM source AS build-cpu
RUN deploy/build-program cpu /opt/batchwire

# NVIDIA's container runtime adds the driver, which needs a fuller system.
FROM debian:12-slim AS cuda
COPY --from=build-cuda /opt/batchwire /opt/batchwire
ENV PATH=/opt/batchwire/bin NVIDIA_DRIVER_CAPABILITIES=compute
USER 65532:65532
ENTRYPOINT ["batchwire"]
CMD ["serve"]

FROM gcr.io/distroless/base-nossl-debian12:nonroot AS cpu
COPY --from=build-cpu /opt/batchwire /opt/batchwire
ENV PATH=/opt/batchwire/bin
USER 65532:65532
ENTRYPOINT ["batchwire"]
CMD ["serve"]
