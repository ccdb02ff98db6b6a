# The agent loads NVML through cgo, so RUNTIME_IMAGE must have a glibc no older
# than BUILD_IMAGE's. It needs nothing else, not even a shell.
ARG BUILD_IMAGE=golang:1.26-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# What --version prints. Without it, that is "devel".
ARG VERSION=""
# Without gRPC's tracing the linker can drop unused methods, which saves the agent memory.
RUN CGO_ENABLED=1 go build -tags grpcnotrace -o /out/ \
    -ldflags="-s -w -X github.com/gpuberth/gpuberth/internal/version.stamped=${VERSION#v}" ./cmd/gpuberth-agent ./cmd/gpuberth-binder

# hack/image.sh makes the same of a release's programs, with no builder.
FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=gpuberth \
      org.opencontainers.image.description="GPUs for KubeVirt VMs: the node agent and the binder" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/gpuberth-agent /out/gpuberth-binder /usr/local/bin/
COPY LICENSE /usr/share/doc/gpuberth/
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# The agent's pod asks for root, which kubelet's directories require.
USER 65532:65532
