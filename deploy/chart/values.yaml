# The image built from the Dockerfile. It holds both programs.
image:
  repository: gpuberth
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

kubevirt:
  # Where KubeVirt runs. Only pods made by its controller count as a VM's.
  namespace: kubevirt

binder:
  replicas: 2
  # Namespaces with this prefix nest by dashes: tenant-acme-dev below tenant-acme below tenant-root.
  tenantPrefix: ""
  # How long a node may be NotReady, or short of units, before idle devices leave it.
  lossGrace: 5m
  # How long a starting VM waits for such a node before its devices move.
  startGrace: 1m
  # How long kube-scheduler may refuse a pinned pod before the binder steps in.
  scheduleGrace: 1m
  servicePort: 443
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

agent: {}
