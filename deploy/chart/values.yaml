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

agent:
  # Paths on each node. The agent reads sys, dev and NVIDIA's library under hostRoot.
  hostRoot: /
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/gpuberth
  # HostToContainer lets the agent see a driver container that starts after it. It needs
  # hostRoot on a shared mount, as systemd makes it; otherwise set None.
  hostRootPropagation: HostToContainer
  # NVML needs this to open the cards. Passthrough alone works without it.
  privileged: true
  # Lets the agent start before the pod network is up.
  hostNetwork: false
  # How many nodes an upgrade takes at once. Their running VMs are not disturbed.
  maxUnavailable: 10%
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
  - operator: Exists
