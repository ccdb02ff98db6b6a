apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: batch, namespace: tenant-globex}
spec:
  runStrategy: Always
  template:
    metadata:
      annotations: {gpuberth.io/preemptible: "true"}
    spec:
      domain:
        memory: {guest: 64Gi}
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/h100}
          - {name: b, deviceName: gpuberth.io/h100}
          - {name: c, deviceName: gpuberth.io/h100}
          - {name: d, deviceName: gpuberth.io/h100}
          - {name: e, deviceName: gpuberth.io/h100}
          - {name: f, deviceName: gpuberth.io/h100}
          - {name: g, deviceName: gpuberth.io/h100}
          - {name: h, deviceName: gpuberth.io/h100}
