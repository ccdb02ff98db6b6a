apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: trainer, namespace: tenant-acme}
spec:
  runStrategy: Always
  template:
    metadata:
      annotations: {gpuberth.io/hold: "true"}
    spec:
      domain:
        memory: {guest: 64Gi}
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/h100}
          - {name: b, deviceName: gpuberth.io/h100}
