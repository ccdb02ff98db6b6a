# The suites that need more than Go; docs/lab.md says what. Each skips without it, except where CI=true.

.PHONY: test-image test-install test-kernel test-kubevirt test-lab test-upgrade soak chaos

test-image: ## Build the image with buildah and start both programs in it (as root)
	$(GO) test -vet off -tags image -count 1 -v -timeout 30m ./test/image

test-install: ## Install, upgrade and uninstall the packaged chart on real kubelets (as root)
	$(GO) test -vet off -tags lab -count 1 -v -timeout 30m -run '^TestHelm' ./test/lab

test-kernel: ## Run the agent on a real kernel in QEMU
	$(GO) test -vet off -tags kernel -count 1 -v -timeout 30m ./test/kernel

# No package has KubeVirt's programs, so CI does not run this one.
test-kubevirt: tools ## Run test/e2e and test/tenants under KubeVirt's own control plane, which is in KUBEVIRT_DIR
	@test -n '$(KUBEVIRT_DIR)' || { echo 'KUBEVIRT_DIR is not set. It names a directory with virt-api, virt-controller,' \
		'virtctl and install.yaml of KubeVirt v1.9.0; see docs/lab.md.' >&2; exit 1; }
	KUBEVIRT_DIR='$(abspath $(KUBEVIRT_DIR))' $(GO) test -vet off -tags kubevirt -count 1 -v -timeout 60m ./test/e2e ./test/tenants
	KUBEVIRT_DIR='$(abspath $(KUBEVIRT_DIR))' $(GO) test -vet off -count 1 -v -timeout 20m -run '^TestWhy(Follows|OnOther)' ./test/cli

# Its tests mostly wait for kubelet, so more run at once than a small machine has cores.
test-lab: ## Run VMs on real kubelets and containerd (as root)
	$(GO) test -vet off -tags lab -count 1 -v -timeout 30m -parallel 4 -skip '^TestHelm' ./test/lab

# docs/development.md describes this one.
test-upgrade: tools ## Upgrade a cluster in use from the last release, which is built from git's history
	$(GO) test -vet off -tags upgrade -count 1 -v -timeout 15m ./test/upgrade

# A commit's tree, with its binder and its agent at the top. The flags are the rig's, so the dependencies are compiled once.
$(BIN)/release-%:
	@git cat-file -e '$*^{commit}' || { echo "The commit $* is not in this checkout's history, and the upgrade test" \
		'builds it. In a shallow clone, run: git fetch --unshallow' >&2; exit 1; }
	rm -rf $@.part && mkdir -p $@.part
	git archive '$*^{commit}' | tar -x -C $@.part
	$(GO) -C $@.part build -buildvcs=false -tags $(BUILD_TAGS) -o . ./cmd/gpuberth-agent ./cmd/gpuberth-binder
	mv $@.part $@

# `make test` has a short run of each of these; docs/faults.md says what they check.
soak: ## Simulate a million steps of the model under faults
	$(GO) test -vet off -count 1 -v -timeout 30m -run '^TestAnySequence' ./model -chaos.steps 1000000

chaos: tools ## Run 10,000 operations and 200 faults on a real control plane
	$(GO) test -vet off -count 1 -v -timeout 60m ./test/chaos -chaos.operations 10000 -chaos.faults 200
