{{/*
A Job that runs one of the binder's commands, with an account that lasts only as long.
Takes root, command, events, and the YAML of clusterRules and perhaps rules.
*/}}
{{- define "gpuberth.hook" -}}
{{- $name := printf "gpuberth-%s" .command -}}
{{- $namespace := .root.Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ $namespace | quote }}
  {{- include "gpuberth.hookMetadata" (list . -1) | nindent 2 }}
{{- range $kind, $rules := dict "ClusterRole" .clusterRules "Role" .rules }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  {{- include "gpuberth.hookMetadata" (list $ -1) | nindent 2 }}
rules:
{{ trim $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  {{- include "gpuberth.hookMetadata" (list $ 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace | quote }}}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ $namespace | quote }}
  {{- include "gpuberth.hookMetadata" (list . 1) | nindent 2 }}
  {{- /* The metadata ends in its annotations. */}}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 2
  # Within Helm's default timeout: a Job that could not start must not run when nobody expects it any more.
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- include "gpuberth.labels" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .command }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "gpuberth.binderPod" .root | nindent 6 }}
      containers:
      - name: {{ .command }}
        {{- include "gpuberth.binderContainer" .root | nindent 8 }}
        args:
        - {{ .command }}
        - --namespace={{ $namespace }}
        {{- include "gpuberth.logFlags" .root | nindent 8 }}
{{- end }}

{{/* Takes the hook's arguments and a weight. */}}
{{- define "gpuberth.hookMetadata" -}}
{{- $hook := index . 0 -}}
name: gpuberth-{{ $hook.command }}
labels: {{- include "gpuberth.labels" $hook.root | nindent 2 }}
annotations:
  helm.sh/hook: {{ $hook.events }}
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
