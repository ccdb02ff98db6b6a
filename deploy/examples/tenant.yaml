# A customer with a budget, a sub-tenant below it, and two cards that the sub-tenant
# holds for any of its VMs to name as device.gpuberth.io/train.
apiVersion: v1
kind: Namespace
metadata:
  name: acme
---
apiVersion: v1
kind: Namespace
metadata:
  name: acme-research
  labels:
    gpuberth.io/parent: acme
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUBudget
metadata:
  name: default
  namespace: acme
spec:
  total: 4
  classes: {h100: 2}
  memory: 320Gi
  grants: [l40s-24c]
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUDevice
metadata:
  name: train
  namespace: acme-research
spec:
  className: h100
  count: 2
