apiVersion: gpuberth.io/v1alpha1
kind: GPUBudget
metadata: {name: default, namespace: tenant-acme}
spec: {total: 3}
