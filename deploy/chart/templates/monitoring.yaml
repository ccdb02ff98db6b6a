{{- $monitoring := .Values.monitoring }}
{{- $labels := include "gpuberth.labels" . | fromYaml }}
{{- if $monitoring.serviceMonitor.enabled }}
{{- range list "agent" "binder" }}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuberth-{{ . }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
    gpuberth.io/job: gpuberth-{{ . }}
spec:
  clusterIP: None
  # A pod that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: gpuberth
    app.kubernetes.io/component: {{ . }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpuberth
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $monitoring.serviceMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  jobLabel: gpuberth.io/job
  selector:
    matchExpressions:
    - {key: gpuberth.io/job, operator: Exists}
  endpoints:
  - port: metrics
    {{- with $monitoring.serviceMonitor.interval }}
    interval: {{ quote . }}
    {{- end }}
    # gpuberth_units names the tenant's namespace, which the binder's own must not replace.
    honorLabels: true
    relabelings:
    - action: replace
      sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component, __meta_kubernetes_pod_node_name]
      regex: agent;(.+)
      targetLabel: instance
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuberth
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $monitoring.alerts.labels $labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuberth-dashboard
  namespace: {{ $monitoring.dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- merge dict $monitoring.dashboard.labels $labels | toYaml | nindent 4 }}
data:
  gpuberth.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
