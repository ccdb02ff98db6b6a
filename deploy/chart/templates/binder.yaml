# The binder fills this with its webhooks' certificate, and renews it.
apiVersion: v1
kind: Secret
metadata:
  name: gpuberth-binder-tls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuberth-binder
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: gpuberth, app.kubernetes.io/component: binder}
  ports:
  - {name: webhook, port: {{ .Values.binder.servicePort }}, targetPort: 9443}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuberth-binder
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.binder.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: gpuberth, app.kubernetes.io/component: binder}
  template:
    metadata:
      labels:
        {{- include "gpuberth.labels" . | nindent 8 }}
        app.kubernetes.io/component: binder
    spec:
      serviceAccountName: gpuberth-binder
      priorityClassName: {{ .Values.binder.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.binder.nodeSelector }}
      tolerations: {{ toJson .Values.binder.tolerations }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: gpuberth, app.kubernetes.io/component: binder}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: binder
        image: {{ include "gpuberth.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [gpuberth-binder]
        args:
        - --namespace={{ .Release.Namespace }}
        - --cert-dir=/run/gpuberth
        - --kubevirt-user={{ include "gpuberth.kubevirtUser" . }}
        - {{ printf "--tenant-prefix=%s" .Values.binder.tenantPrefix | quote }}
        - --loss-grace={{ .Values.binder.lossGrace }}
        - --start-grace={{ .Values.binder.startGrace }}
        - --schedule-grace={{ .Values.binder.scheduleGrace }}
        ports:
        - {name: webhook, containerPort: 9443}
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        # Go on serving until the API servers have seen this endpoint go.
        lifecycle:
          preStop: {sleep: {seconds: 3}}
        resources: {{ toJson .Values.binder.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: certificate, mountPath: /run/gpuberth}
      volumes:
      - name: certificate
        emptyDir: {medium: Memory}
{{- if gt (int .Values.binder.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuberth-binder
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuberth.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: gpuberth, app.kubernetes.io/component: binder}
{{- end }}
