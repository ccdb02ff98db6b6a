apiVersion: v1
kind: Namespace
metadata: {name: kubevirt}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubevirt-controller, namespace: kubevirt}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubevirt-controller}
rules:
- {apiGroups: [kubevirt.io], resources: ["*"], verbs: ["*"]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [pods/log, nodes, persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [cdi.kubevirt.io, instancetype.kubevirt.io], resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, create]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubevirt-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubevirt-controller}
subjects:
- {kind: ServiceAccount, name: kubevirt-controller, namespace: kubevirt}
- {kind: ServiceAccount, name: kubevirt-handler, namespace: kubevirt}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubevirt-handler, namespace: kubevirt}
---
# What KubeVirt adds to the built-in roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubevirt.io:edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
- apiGroups: [kubevirt.io]
  resources: [virtualmachines, virtualmachineinstances]
  verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubevirt.io:view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch]}
- {apiGroups: [instancetype.kubevirt.io], resources: ["*"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "instancetype.kubevirt.io:view"}
rules:
- {apiGroups: [instancetype.kubevirt.io], resources: [virtualmachineclusterinstancetypes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "instancetype.kubevirt.io:view"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "instancetype.kubevirt.io:view"}
subjects: [{kind: Group, name: "system:authenticated", apiGroup: rbac.authorization.k8s.io}]
---
# virt-api's rules. Like its validating webhooks, policies see a VMI after every mutation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: virt-api}
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [kubevirt.io]
      apiVersions: [v1]
      operations: [CREATE, UPDATE]
      resources: [virtualmachines, virtualmachineinstances]
  variables:
  - name: vmi
    expression: object.kind == 'VirtualMachineInstance'
  - name: gpus
    expression: "(variables.vmi ? object : object.spec.template).?spec.?domain.?devices.?gpus.orValue([])"
  - name: outsiderUpdatesVMI
    expression: >-
      variables.vmi && request.operation == 'UPDATE' &&
      !request.userInfo.username.startsWith('system:serviceaccount:kubevirt:kubevirt-')
  validations:
  - message: configuring multiple displays with ramfb is not valid
    expression: >-
      variables.gpus.filter(gpu, gpu.?virtualGPUOptions.?display.hasValue() &&
        gpu.virtualGPUOptions.display.?enabled.orValue(true) &&
        gpu.virtualGPUOptions.display.?ramFB.?enabled.orValue(true)).size() < 2
  - message: a VirtualMachine needs exactly one of running and runStrategy
    expression: variables.vmi || has(object.spec.running) != has(object.spec.runStrategy)
  - message: update of VMI object is restricted
    expression: "!variables.outsiderUpdatesVMI || object.spec == oldObject.spec"
  - message: only KubeVirt may change a VMI's status
    expression: "!variables.outsiderUpdatesVMI || object.?status == oldObject.?status"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: virt-api}
spec: {policyName: virt-api, validationActions: [Deny]}
---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {name: kubevirt, namespace: kubevirt}
spec:
  configuration:
    developerConfiguration: {featureGates: [HostDevices, DisableMDEVConfiguration]}
