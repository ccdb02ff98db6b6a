{{- /* Helm never upgrades what is in crds/. This does not run on a rollback, which keeps the newer CRDs. */ -}}
{{- define "gpuberth.prepareClusterRules" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
  - {{ ($.Files.Get $path | fromYaml).metadata.name }}
  {{- end }}
  verbs: [get, create, patch]
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [gpuberth], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, delete]}
{{- end }}
{{- include "gpuberth.hook" (dict "root" . "command" "prepare" "events" "pre-install,pre-upgrade"
  "clusterRules" (include "gpuberth.prepareClusterRules" .)) }}
