package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
)

func (w *world) kubeVirt(list *virtv1.PermittedHostDevices) {
	kubevirt := &virtv1.KubeVirt{ObjectMeta: w.meta("kubevirt", "kubevirt")}
	kubevirt.Spec.Configuration.PermittedHostDevices = list
	w.store.Put(kubevirt)
	w.after(time.Second)
}

// permitted returns the list as "selector resource", with " internal" unless another plugin serves it.
func (w *world) permitted() []string {
	w.after(time.Second)
	list := store.Get[*virtv1.KubeVirt](w.store, "kubevirt", "kubevirt").Spec.Configuration.PermittedHostDevices
	require.NotNil(w, list)
	lines, served := []string{}, map[bool]string{false: " internal"}
	for _, e := range list.PciHostDevices {
		lines = append(lines, e.PCIVendorSelector+" "+e.ResourceName+served[e.ExternalResourceProvider])
	}
	for _, e := range list.MediatedDevices {
		lines = append(lines, e.MDEVNameSelector+" "+e.ResourceName+served[e.ExternalResourceProvider])
	}
	return lines
}

func TestPermittedListFollowsTheClassesAndKeepsOtherEntries(t *testing.T) {
	w := newWorld(t)
	w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.Match = &v1alpha1.Match{PCIIDs: []string{"10de:2330", "10de:2331"}} })
	w.kubeVirt(&virtv1.PermittedHostDevices{PciHostDevices: []virtv1.PciHostDevice{{PCIVendorSelector: "8086:6F54", ResourceName: "intel.com/qat"}}})
	assert.Equal(t, []string{"8086:6F54 intel.com/qat internal", "10DE:2330 " + rawName, "0000:0000 " + l40s}, w.permitted())

	w.editClass("l40s", func(c *v1alpha1.GPUClassSpec) {
		c.Match = &v1alpha1.Match{Profiles: []string{"l40s-24q", "nvidia  RTX6000-Ada-1Q", "GVTg_V5_4"}}
	})
	w.restart()
	assert.Equal(t, []string{
		"8086:6F54 intel.com/qat internal", "10DE:2330 " + rawName,
		"GRID L40S-24Q " + l40s, "NVIDIA L40S-24Q " + l40s, "NVIDIA RTX6000-Ada-1Q " + l40s, "GVTg_V5_4 " + l40s,
	}, w.permitted())

	w.store.Delete(w.getClass("h100"), w.now)
	w.store.Delete(w.getClass("l40s"), w.now)
	assert.Equal(t, []string{"8086:6F54 intel.com/qat internal"}, w.permitted())
	assert.Empty(t, store.Get[*virtv1.KubeVirt](w.store, "kubevirt", "kubevirt").Annotations)
}

func TestOperatorsEntryForAClassIsNeitherDoubledNorRemoved(t *testing.T) {
	w := newWorld(t)
	w.kubeVirt(&virtv1.PermittedHostDevices{PciHostDevices: []virtv1.PciHostDevice{{PCIVendorSelector: "0000:0000", ResourceName: rawName, ExternalResourceProvider: true}}})
	assert.Equal(t, []string{"0000:0000 " + rawName, "0000:0000 " + l40s}, w.permitted())
	w.store.Delete(w.getClass("h100"), w.now)
	w.store.Delete(w.getClass("l40s"), w.now)
	assert.Equal(t, []string{"0000:0000 " + rawName}, w.permitted())
}

func TestAnAbsentListIsNeverCreated(t *testing.T) {
	w := newWorld(t)
	w.vm("vm", h100s(1))
	w.kubeVirt(nil)
	assert.Nil(t, store.Get[*virtv1.KubeVirt](w.store, "kubevirt", "kubevirt").Spec.Configuration.PermittedHostDevices)
	assert.Nil(t, w.AdmitVMI(w.newVMI("vm")))
}

func TestUnmanagedListIsLeftAloneAndTheClassGivesTheEntry(t *testing.T) {
	w := newWorld(t, func(o *model.Options) { o.ManagePermittedHostDevices = false })
	w.node("n1", 8)
	w.vm("vm", h100s(1))
	w.kubeVirt(&virtv1.PermittedHostDevices{})
	assert.Empty(t, w.permitted())
	const want = `NotPermitted: KubeVirt's permittedHostDevices leaves out nvidia.com/GH100_H100, the resource name of class h100; an operator must add ` +
		`{"pciHostDevices":[{"pciVendorSelector":"0000:0000","resourceName":"nvidia.com/GH100_H100","externalResourceProvider":true}]} ` +
		`to spec.configuration.permittedHostDevices of the KubeVirt kubevirt/kubevirt`
	assert.Equal(t, want, whyNot(w.getClass("h100").Status.Conditions))
	assert.Equal(t, want, w.AdmitVMI(w.newVMI("vm")).String())
	assert.True(t, meta.IsStatusConditionFalse(w.getClass("l40s").Status.Conditions, "Permitted"))

	w.kubeVirt(&virtv1.PermittedHostDevices{MediatedDevices: []virtv1.MediatedHostDevice{{ResourceName: rawName}}})
	assert.Empty(t, whyNot(w.getClass("h100").Status.Conditions))
	assert.Nil(t, w.AdmitVMI(w.newVMI("vm")))
}
