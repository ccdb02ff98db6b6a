# The suites that need more than Go. docs/lab.md says what; each skips without it, except where CI=true.

.PHONY: test-image test-kernel test-lab

test-image: ## Build the image with buildah and start both programs in it (root)
	$(GO) test -tags image -count 1 -v -timeout 30m ./test/image

test-kernel: tools build ## Run the agent on a real kernel in QEMU
	$(GO) test -tags kernel -count 1 -v -timeout 30m ./test/kernel

test-lab: tools build ## Run the chart and VMs on real kubelets and containerd (root)
	$(GO) test -tags lab -count 1 -v -timeout 30m ./test/lab
