package kubevirt

import virtv1 "kubevirt.io/api/core/v1"

// QuotaGate is Application Aware Quota's scheduling gate. Its owner acts only once it is a pod's
// last gate, and never narrows where the pod can go.
const QuotaGate = "ApplicationAwareQuotaGate"

// SchedulingClassAnnotation names rules that Cozystack's scheduler adds to a pod's own.
const SchedulingClassAnnotation = "scheduler.cozystack.io/scheduling-class"

// HyperConvergedOf returns the name of the HyperConverged object, in the same namespace, that owns a KubeVirt
// object, or "". Its operator, HCO, undoes every other writer's change to the KubeVirt object's spec.
func HyperConvergedOf(obj *virtv1.KubeVirt) string {
	for _, owner := range obj.OwnerReferences {
		if owner.Kind == "HyperConverged" {
			return owner.Name
		}
	}
	if obj.Labels["app.kubernetes.io/managed-by"] == "hco-operator" {
		return "kubevirt-hyperconverged" // HCO accepts no other name.
	}
	return ""
}
