# Two nodes, a tenant with a budget, and more wishes than both allow.
apiVersion: gpuberth.io/v1alpha1
kind: GPUClass
metadata: {name: h100}
spec: {mode: Passthrough, memory: 80Gi}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {gpuberth.io/h100: 4}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  allocatable: {gpuberth.io/h100: 8}
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUBudget
metadata: {name: default, namespace: tenant-acme}
spec: {total: 4}
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUDevice
metadata: {name: train, namespace: tenant-acme}
spec: {className: h100, count: 3}
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUDevice
metadata: {name: spare, namespace: tenant-acme-dev}
spec: {className: h100, count: 2}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: desktop, namespace: tenant-bolt}
spec:
  runStrategy: Always
  template:
    spec:
      domain:
        memory: {guest: 8Gi}
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/h100}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: typo, namespace: tenant-bolt}
spec:
  runStrategy: Always
  template:
    spec:
      domain:
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/h10}
