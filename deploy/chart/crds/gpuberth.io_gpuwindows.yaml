---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpuwindows.gpuberth.io
spec:
  group: gpuberth.io
  names:
    categories:
    - gpuberth
    kind: GPUWindow
    listKind: GPUWindowList
    plural: gpuwindows
    singular: gpuwindow
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.hours
      name: Hours
      type: string
    - jsonPath: .spec.days
      name: Days
      type: string
    - jsonPath: .spec.timeZone
      name: Zone
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Open")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Open")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUWindow gives the hours in which preemptible VMs may use some
          nodes.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: GPUWindowSpec says where and when a window is open, and how
              it is cleared when it closes.
            properties:
              days:
                description: Days are those on which it opens, such as Mon or Monday,
                  in any letter case. The default is every day.
                items:
                  maxLength: 16
                  type: string
                  x-kubernetes-validations:
                  - message: a day must be Mon, Tue, Wed, Thu, Fri, Sat or Sun
                    rule: self.matches('(?i)^((mon|fri|sun)(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|sat(urday)?)$')
                maxItems: 7
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              deadline:
                default: 30m
                description: Deadline is how long after closing the remaining VMs
                  are evicted, whatever their disruption budgets say.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: deadline must be a duration from 0s to 168h, such as 30m
                  rule: self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$') && duration(self)
                    <= duration('168h')
              evictPeriod:
                default: 1m
                description: EvictPeriod is the time between rounds of evictions once
                  the window has closed.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: evictPeriod must be a duration from 1s to 168h, such as
                    1m
                  rule: self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('168h')
              hours:
                description: Hours are when it opens and closes, such as 22:00-06:00,
                  by the wall clock. Equal ends mean 24 hours.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: hours must be two times of day from 0:00 to 23:59 with
                    a dash between them, such as 22:00-06:00
                  rule: self.matches('^ *([01]?[0-9]|2[0-3]):[0-5][0-9] *- *([01]?[0-9]|2[0-3]):[0-5][0-9]
                    *$')
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector limits the window to nodes with these labels.
                  Empty matches every node.
                maxProperties: 64
                type: object
              preemptibleOnly:
                description: PreemptibleOnly keeps all other orders and VMs off these
                  nodes, at any hour.
                type: boolean
              timeZone:
                default: UTC
                description: TimeZone is a name in the IANA database.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: timeZone must be a name in the IANA database, such as Europe/Berlin
                    or UTC
                  rule: self.matches('^[A-Z][-+_/A-Za-z0-9]*$') && self != 'Local'
                    && timestamp('2026-01-01T00:00:00Z').getHours(self) >= 0
            required:
            - hours
            type: object
          status:
            description: GPUWindowStatus is the binder's record of a window. Everyone
              may read it, so it names no node and no tenant.
            properties:
              cleared:
                description: Cleared is true once a closed window has nobody left
                  to evict. If its nodes then come to have some, it closes anew for
                  those.
                type: boolean
              closedAt:
                description: ClosedAt is when a closed window closed, or was made
                  so. The deadline counts from then.
                format: date-time
                type: string
              conditions:
                description: Conditions has Open.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodes:
                description: Nodes is how many nodes the window selects.
                format: int64
                type: integer
              round:
                description: Round is the latest round of evictions since then.
                properties:
                  at:
                    description: At is when it was decided.
                    format: date-time
                    type: string
                  vmis:
                    description: VMIs are the UIDs of those that it evicts.
                    items:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - at
                - vmis
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
