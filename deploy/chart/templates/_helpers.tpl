{{/* There is one gpuberth in a cluster, so objects have fixed names: the binder looks them up. */}}

{{- define "gpuberth.labels" -}}
app.kubernetes.io/name: gpuberth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpuberth.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
{{- end }}

{{- define "gpuberth.binderUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:gpuberth-binder
{{- end }}

{{- define "gpuberth.kubevirtUser" -}}
system:serviceaccount:{{ .Values.kubevirt.namespace }}:kubevirt-controller
{{- end }}

{{/* Takes the root context and a path. */}}
{{- define "gpuberth.webhook" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    namespace: {{ $root.Release.Namespace | quote }}
    name: gpuberth-binder
    port: {{ $root.Values.binder.servicePort }}
    path: {{ index . 1 }}
{{- end }}
