# What the chart's ServiceMonitor does, for a Prometheus that has no operator.
scrape_configs:
- job_name: gpuberth
  # gpuberth_units names the tenant's namespace, which the binder's own must not replace.
  honor_labels: true
  kubernetes_sd_configs:
  - role: pod
    namespaces: {names: [gpuberth-system]}
  relabel_configs:
  - action: keep
    source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_phase]
    regex: gpuberth;metrics;Running
  - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
    replacement: gpuberth-$1
    target_label: job
  - source_labels: [job, __meta_kubernetes_pod_node_name]
    regex: gpuberth-agent;(.+)
    target_label: instance
