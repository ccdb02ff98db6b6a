# Whole H100 cards. `gpuberth-agent scan` and `kubectl get gpunodes -o yaml` show a node's PCI IDs and profiles.
apiVersion: gpuberth.io/v1alpha1
kind: GPUClass
metadata:
  name: h100
spec:
  displayName: NVIDIA H100 80 GB
  mode: Passthrough
  match:
    pciIDs: ["10de:2330"]
  memory: 80Gi
---
# vGPUs. They need a licence, so a budget must grant the class unless it says "access: Open".
apiVersion: gpuberth.io/v1alpha1
kind: GPUClass
metadata:
  name: l40s-24c
spec:
  displayName: NVIDIA L40S vGPU 24 GB
  mode: VGPU
  match:
    profiles: [L40S-24C]
  memory: 24Gi
