# The suites that need more than Go; docs/lab.md says what. Each skips without it, except where CI=true.

.PHONY: test-image test-kernel test-lab

test-image: ## Build the image with buildah and start both programs in it (as root)
	$(GO) test -tags image -count 1 -v -timeout 30m ./test/image

test-kernel: ## Run the agent on a real kernel in QEMU
	$(GO) test -tags kernel -count 1 -v -timeout 30m ./test/kernel

# Its tests mostly wait for kubelet, so more run at once than a small machine has cores.
test-lab: ## Run the chart and VMs on real kubelets and containerd (as root)
	$(GO) test -tags lab -count 1 -v -timeout 30m -parallel 4 ./test/lab
