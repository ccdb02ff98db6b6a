apiVersion: v2
name: gpuberth
description: GPUs for KubeVirt VMs, with classes, holds and tenant budgets
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [kubevirt, gpu, vgpu, device-plugin]
