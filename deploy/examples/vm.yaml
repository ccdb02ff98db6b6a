# A VM with two H100s, which it keeps while it is stopped. Add your own disks.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: trainer
spec:
  runStrategy: Always
  template:
    metadata:
      annotations:
        gpuberth.io/hold: "true"
    spec:
      domain:
        cpu: {cores: 8}
        memory: {guest: 32Gi}
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/h100}
          - {name: b, deviceName: gpuberth.io/h100}
