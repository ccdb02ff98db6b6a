{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpuberth-binder
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  secretName: {{ include "gpuberth.secret" . }}
  dnsNames: [gpuberth-binder.{{ .Release.Namespace }}.svc]
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {{ toJson (.Values.certManager.issuerRef | default (dict "name" "gpuberth-ca")) }}
{{- if not .Values.certManager.issuerRef }}
---
# A CA of its own lets the certificate be renewed while the API server goes on trusting it.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpuberth-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  ca: {secretName: gpuberth-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpuberth-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  secretName: gpuberth-ca
  isCA: true
  commonName: gpuberth
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: gpuberth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpuberth-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
