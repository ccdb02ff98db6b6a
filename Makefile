GO ?= go
GOLANGCI_LINT_VERSION := v2.15.0
ACTIONLINT_VERSION := v1.7.12
KUBERNETES_VERSION := 1.34.3

BIN := .cache/bin
KUBERNETES := $(addprefix $(BIN)/,kube-apiserver kube-scheduler kube-controller-manager kubectl)
# The suites behind these build tags need more than Go, or take long. Each has a target of its own.
TAGS := lab,kernel,image,dist,kubevirt,upgrade
# Without gRPC's trace pages the linker can drop unused methods, which saves the agent memory.
BUILD_TAGS := grpcnotrace
# These run under the race detector. The rig then builds the binder and the agent with it too.
CONCURRENT := /(plugin|agent/?.*|binder/?.*|test/(agent|e2e|tenants))$$
MODULE := github.com/gpuberth/gpuberth

# What `make dist` releases. Set them on the command line.
VERSION := $(shell sed -n 's/^version: //p' deploy/chart/Chart.yaml)
IMAGE := gpuberth
RELEASE_URL = https://$(MODULE)/releases/download/v$(VERSION:v%=%)
# Each one compiles every dependency anew.
PLATFORMS := linux/amd64 linux/arm64 darwin/arm64 windows/amd64

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help build generate dist tools test test-go test-dist portable lint vet bench demo demo-up demo-down clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build every program of cmd/ into bin/
	$(GO) build -tags $(BUILD_TAGS) -o bin/ ./cmd/...

generate: $(BIN)/controller-gen ## Generate the CRDs, the deep copies and docs/reference
	$(BIN)/controller-gen object crd paths=./api/... output:crd:dir=deploy/chart/crds
	$(GO) build -tags $(BUILD_TAGS) -ldflags '-s -w' -o .cache/reference/ ./cmd/...
	$(GO) -C tools build -o ../.cache/reference/ ./reference
	.cache/reference/reference

dist: export VERSION := $(VERSION)
dist: export IMAGE := $(IMAGE)
dist: export RELEASE_URL := $(RELEASE_URL)
dist: export PLATFORMS := $(PLATFORMS)
dist: $(BIN)/helm ## Make a release in dist/: archives, chart, install.yaml, image and krew manifest
	@GO='$(GO)' HELM=$(BIN)/helm BUILD_TAGS=$(BUILD_TAGS) hack/dist.sh

test: test-go test-lab ## Run the tests, setting up what they need

# go test's own vet would analyse every dependency once more for each run. `make lint` has vet.
test-go: tools ## Run the tests that need neither root nor containerd
	$(GO) test -vet off -count 1 -timeout 20m $$($(GO) list ./... | grep -vE '^$(MODULE)$(CONCURRENT)')
	$(GO) test -vet off -count 1 -timeout 30m -race -parallel 8 $$($(GO) list ./... | grep -E '^$(MODULE)$(CONCURRENT)')

test-dist: tools ## Make a release in a fresh clone, and use it outside (as root, with buildah)
	$(GO) test -vet off -tags dist -count 1 -v -timeout 30m ./test/dist

portable: ## Type-check the kubectl plugin for macOS and Windows, without cgo
	$(GO) -C tools run ./portable .. ./cmd/kubectl-gpuberth darwin/arm64 windows/amd64

vet: ## Run go vet
	$(GO) vet -tags $(TAGS) ./...
	$(GO) -C tools vet ./...

lint: $(BIN)/golangci-lint $(BIN)/actionlint $(BIN)/helm ## Lint the Go code, the chart and the workflows
	$(BIN)/golangci-lint run --allow-serial-runners ./...
	cd tools && ../$(BIN)/golangci-lint run --allow-serial-runners ./...
	$(BIN)/helm lint --quiet --strict deploy/chart
	$(BIN)/actionlint .github/workflows/*.yaml

bench: tools ## Run the benchmarks; BENCH=regexp runs only some of go test's
	$(if $(BENCH),,$(GO) run ./test/bench)
	$(GO) test -p 1 -run '^$$' -bench '$(or $(BENCH),.)' -benchmem -timeout 1h ./...

demo: tools ## Play a short story on a local cluster, then clean up
	$(GO) build -o .cache/demo ./test/demo
	@.cache/demo play

demo-up: tools ## Start the demo's cluster in the background, under .demo/
	$(GO) build -o .cache/demo ./test/demo
	@.cache/demo up

demo-down: ## Stop the demo's cluster and remove .demo/
	@test -x .cache/demo || $(GO) build -o .cache/demo ./test/demo
	@.cache/demo down

clean: demo-down ## Remove the programs, the release and the tools
	rm -rf bin dist .cache

tools: $(KUBERNETES) $(BIN)/etcd $(BIN)/helm ## Put etcd, helm and Kubernetes' programs in .cache/bin

# One run links them all, and kubelet with them.
$(KUBERNETES) $(BIN)/kubelet &:
	hack/kubernetes.sh $(KUBERNETES_VERSION) $(BIN)

$(BIN)/prometheus $(BIN)/promtool &:
	hack/prometheus.sh $(BIN)

$(BIN)/etcd: PACKAGE := ./etcd
$(BIN)/helm: PACKAGE := helm.sh/helm/v4/cmd/helm
$(BIN)/controller-gen: PACKAGE := sigs.k8s.io/controller-tools/cmd/controller-gen
$(BIN)/etcd $(BIN)/helm $(BIN)/controller-gen: tools/go.mod
	@echo "Building $(@F); the first time takes a minute or two"
	$(GO) -C tools build -buildvcs=false -o ../$@ $(PACKAGE)

# The linters are built with their own dependencies, as golangci-lint's authors ask, so they are not in tools/go.mod.
$(BIN)/golangci-lint: $(BIN)/.golangci-lint-$(GOLANGCI_LINT_VERSION)
	GOBIN=$(abspath $(BIN)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(BIN)/actionlint: $(BIN)/.actionlint-$(ACTIONLINT_VERSION)
	GOBIN=$(abspath $(BIN)) $(GO) install github.com/rhysd/actionlint/cmd/actionlint@$(ACTIONLINT_VERSION)

$(BIN)/.golangci-lint-$(GOLANGCI_LINT_VERSION) $(BIN)/.actionlint-$(ACTIONLINT_VERSION):
	@mkdir -p $(@D) && touch $@

-include test/test.mk
