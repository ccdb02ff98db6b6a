apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: notebook, namespace: tenant-acme-dev}
spec:
  runStrategy: Always
  template:
    spec:
      domain:
        memory: {guest: 16Gi}
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/t4-4q}
