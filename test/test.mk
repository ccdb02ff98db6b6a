# The suites that need more than Go; docs/lab.md says what. Each skips without it, except where CI=true.

.PHONY: test-image test-install test-kernel test-lab

test-image: ## Build the image with buildah and start both programs in it (as root)
	$(GO) test -vet off -tags image -count 1 -v -timeout 30m ./test/image

test-install: ## Install, upgrade and uninstall the packaged chart on real kubelets (as root)
	$(GO) test -vet off -tags lab -count 1 -v -timeout 30m -run '^TestHelm' ./test/lab

test-kernel: ## Run the agent on a real kernel in QEMU
	$(GO) test -vet off -tags kernel -count 1 -v -timeout 30m ./test/kernel

# Its tests mostly wait for kubelet, so more run at once than a small machine has cores.
test-lab: ## Run VMs on real kubelets and containerd (as root)
	$(GO) test -vet off -tags lab -count 1 -v -timeout 30m -parallel 4 -skip '^TestHelm' ./test/lab
