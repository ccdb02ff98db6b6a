{{/* There is one gpuberth in a cluster, so objects have fixed names: the binder looks them up. */}}

{{- define "gpuberth.labels" -}}
app.kubernetes.io/name: gpuberth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "gpuberth.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- /* Helm reads a number in a file as a float, which would print as 2.0260101e+07. */ -}}
{{- $image := printf "%s:%v" .Values.image.repository (ternary (int64 $tag) $tag (kindIs "float64" $tag)) -}}
{{ compact (list $image .Values.image.digest) | join "@" | quote }}
{{- end }}

{{- define "gpuberth.binderUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:gpuberth-binder
{{- end }}

{{/* Its controller is trusted, so several KubeVirt objects are not guessed among. */}}
{{- define "gpuberth.kubevirtNamespace" -}}
{{- $found := list -}}
{{- if and (not .Values.kubevirt.namespace) (.Capabilities.APIVersions.Has "kubevirt.io/v1/KubeVirt") -}}
{{- range (lookup "kubevirt.io/v1" "KubeVirt" "" "").items -}}
{{- $found = append $found .metadata.namespace | uniq -}}
{{- end -}}
{{- end -}}
{{- if gt (len $found) 1 -}}
{{- fail (printf "there are KubeVirt objects in the namespaces %s; set kubevirt.namespace to the one where virt-controller runs" (join ", " $found)) -}}
{{- end -}}
{{ coalesce .Values.kubevirt.namespace (first $found) "kubevirt" }}
{{- end }}

{{/* The two differ so that, while a rollout changes from one to the other, neither owner overwrites the other's. */}}
{{- define "gpuberth.secret" -}}
{{ if .Values.certManager.enabled }}gpuberth-binder-cert-manager{{ else }}gpuberth-binder-tls{{ end }}
{{- end }}

{{- define "gpuberth.logFlags" -}}
- --log-format={{ .Values.log.format }}
- --log-level={{ .Values.log.level }}
{{- end }}

{{/* There the SCC restricted-v2 chooses each pod's user. */}}
{{- define "gpuberth.onOpenShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/*
A role's rule for one of OpenShift's SCCs. Takes the root context and the SCC's name.
OpenShift admits a patched pod again, so whoever lifts a launcher's gate needs the launcher's SCC.
*/}}
{{- define "gpuberth.useSCC" -}}
{{- if include "gpuberth.onOpenShift" (index . 0) }}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ index . 1 }}], verbs: [use]}
{{- end }}
{{- end }}

{{/* The part of a pod's spec that the binder and the Jobs share. */}}
{{- define "gpuberth.binderPod" -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.binder.nodeSelector }}
tolerations: {{ toJson .Values.binder.tolerations }}
affinity: {{ toJson .Values.binder.affinity }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if not (include "gpuberth.onOpenShift" .) }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The same of a container. */}}
{{- define "gpuberth.binderContainer" -}}
image: {{ include "gpuberth.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [gpuberth-binder]
resources: {{ toJson .Values.binder.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "gpuberth.webhookMetadata" -}}
name: gpuberth
labels: {{- include "gpuberth.labels" . | nindent 2 }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/gpuberth-binder
{{- end }}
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
