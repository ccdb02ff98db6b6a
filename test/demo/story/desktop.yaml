apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: desktop, namespace: tenant-acme}
spec:
  runStrategy: Always
  template:
    spec:
      domain:
        memory: {guest: 16Gi}
        devices:
          gpus:
          - {name: a, deviceName: gpuberth.io/l40s-24q}
