apiVersion: gpuberth.io/v1alpha1
kind: GPUClass
metadata: {name: h100}
spec:
  displayName: NVIDIA H100 80 GB
  mode: Passthrough
  match: {pciIDs: ["10de:2330"]}
  memory: 80Gi
  access: Open
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUClass
metadata: {name: l40s-24q}
spec:
  displayName: NVIDIA L40S vGPU 24 GB
  mode: VGPU
  match: {profiles: [L40S-24Q]}
  memory: 24Gi
  access: Open
---
apiVersion: gpuberth.io/v1alpha1
kind: GPUClass
metadata: {name: t4-4q}
spec:
  displayName: NVIDIA T4 vGPU 4 GB
  mode: VGPU
  match: {profiles: [T4-4Q]}
  memory: 4Gi
  access: Open
