GO ?= go
GOLANGCI_LINT_VERSION := v2.15.0
KUBERNETES_VERSION := 1.34.3

BIN := .cache/bin
KUBERNETES := $(addprefix $(BIN)/,kube-apiserver kube-scheduler kube-controller-manager kubectl)
# The suites behind these build tags need more than Go. test/test.mk runs them.
TAGS := lab,kernel,image
# Without gRPC's trace pages the linker can drop unused methods, which saves the agent memory.
BUILD_TAGS := grpcnotrace
# These run under the race detector. The rig then builds the binder and the agent with it too.
CONCURRENT := /(plugin|agent/?.*|binder/?.*|test/(agent|e2e|tenants))$$
MODULE := github.com/gpuberth/gpuberth

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help build generate tools test test-go lint vet bench demo demo-up demo-down clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build every program of cmd/ into bin/
	$(GO) build -tags $(BUILD_TAGS) -o bin/ ./cmd/...

generate: $(BIN)/controller-gen ## Generate the CRDs and deep copies from api/
	$(BIN)/controller-gen object crd paths=./api/... output:crd:dir=deploy/chart/crds

test: test-go test-lab ## Run the tests, setting up what they need

test-go: tools ## Run the tests that need neither root nor containerd
	$(GO) test -count 1 -timeout 20m $$($(GO) list ./... | grep -vE '^$(MODULE)$(CONCURRENT)')
	$(GO) test -count 1 -timeout 30m -race -parallel 8 $$($(GO) list ./... | grep -E '^$(MODULE)$(CONCURRENT)')

vet: ## Run go vet
	$(GO) vet -tags $(TAGS) ./...
	$(GO) -C tools vet ./...

lint: $(BIN)/golangci-lint $(BIN)/helm ## Lint the Go code and the chart
	$(BIN)/golangci-lint run --allow-serial-runners ./...
	cd tools && ../$(BIN)/golangci-lint run --allow-serial-runners ./...
	$(BIN)/helm lint --quiet --strict deploy/chart

bench: tools ## Run the benchmarks; BENCH=regexp picks some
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

clean: demo-down ## Remove the programs and tools
	rm -rf bin .cache

tools: $(KUBERNETES) $(BIN)/etcd $(BIN)/helm ## Put etcd, helm and Kubernetes' programs in .cache/bin

# One run links them all, and kubelet with them.
$(KUBERNETES) $(BIN)/kubelet &:
	hack/kubernetes.sh $(KUBERNETES_VERSION) $(BIN)

$(BIN)/etcd: PACKAGE := ./etcd
$(BIN)/helm: PACKAGE := helm.sh/helm/v4/cmd/helm
$(BIN)/controller-gen: PACKAGE := sigs.k8s.io/controller-tools/cmd/controller-gen
$(BIN)/etcd $(BIN)/helm $(BIN)/controller-gen: tools/go.mod
	@echo "Building $(@F); the first time takes a minute or two"
	$(GO) -C tools build -buildvcs=false -o ../$@ $(PACKAGE)

# Its authors ask that it be built with its own dependencies, so it is not in tools/go.mod.
$(BIN)/golangci-lint: $(BIN)/.golangci-lint-$(GOLANGCI_LINT_VERSION)
	GOBIN=$(abspath $(BIN)) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(BIN)/.golangci-lint-%:
	@mkdir -p $(@D) && touch $@

-include test/test.mk
