package model

import (
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
)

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

// hcoList is a HyperConverged object's permittedHostDevices. No two entries of one list may have the same selector.
type hcoList struct {
	PCI      []hcoPCIDevice              `json:"pciHostDevices,omitempty"`
	Mediated []virtv1.MediatedHostDevice `json:"mediatedDevices,omitempty"`
}

type hcoPCIDevice struct {
	Selector     string `json:"pciDeviceSelector"`
	ResourceName string `json:"resourceName"`
	External     bool   `json:"externalResourceProvider"`
}

// notPermittedByHCO gives entries whose selectors are neither in the list nor in the advice for another class.
func (s *Snapshot) notPermittedByHCO(kv *kubeVirt, c *class) *Refusal {
	list, taken := kv.obj.Spec.Configuration.PermittedHostDevices, sets.Set[string]{}
	for _, entry := range list.PciHostDevices {
		taken.Insert(entry.PCIVendorSelector)
	}
	for _, entry := range list.MediatedDevices {
		taken.Insert(entry.MDEVNameSelector)
	}
	for _, other := range s.sortedClasses() {
		if other.name < c.name && !kv.permitted.Has(string(other.resource)) {
			takeHCOEntries(other, taken)
		}
	}
	entries, _ := json.Marshal(takeHCOEntries(c, taken)) // Strings and booleans always marshal.
	return refuse(NotPermitted, "KubeVirt's permittedHostDevices leaves out %s, the resource name of class %s, and HCO owns that list; "+
		"an operator must add %s to spec.virtualization.permittedHostDevices (in v1beta1, spec.permittedHostDevices) of the HyperConverged %s/%s",
		c.resource, c.name, entries, kv.obj.Namespace, HyperConvergedOf(kv.obj))
}

// takeHCOEntries returns entries that permit a class, and adds their selectors to taken.
func takeHCOEntries(c *class, taken sets.Set[string]) hcoList {
	var list hcoList
	usual, selector := entriesFor(c), anySelector
	for _, entry := range usual.MediatedDevices {
		if !taken.Has(entry.MDEVNameSelector) {
			taken.Insert(entry.MDEVNameSelector)
			list.Mediated = append(list.Mediated, entry)
		}
	}
	if len(list.Mediated) > 0 {
		return list
	}
	if len(usual.PciHostDevices) > 0 {
		selector = usual.PciHostDevices[0].PCIVendorSelector
	}
	for n := 0; taken.Has(selector); n++ {
		selector = fmt.Sprintf("0000:%04X", n)
	}
	taken.Insert(selector)
	return hcoList{PCI: []hcoPCIDevice{{selector, string(c.resource), true}}}
}
