package model_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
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

// sees stores a GPUNode with some units, each as "class pciID" or "class pciID profile".
func (w *world) sees(node string, units ...string) {
	inventory := &v1alpha1.GPUNode{ObjectMeta: w.meta("", node)}
	for _, text := range units {
		words := append(strings.SplitN(text, " ", 3), "")
		u := v1alpha1.Unit{Class: words[0], PCIID: words[1], Profile: words[2], Type: v1alpha1.UnitPassthrough}
		if u.Profile != "" {
			u.Type = v1alpha1.UnitMDev
		}
		if strings.Contains(u.Class, "/") {
			u.Class, u.OfferedAs = "", u.Class
		}
		inventory.Status.Units = append(inventory.Status.Units, u)
	}
	w.store.Put(inventory)
}

// selectors returns those of one resource name's entries.
func (w *world) selectors(resource string) (selectors []string) {
	for _, line := range w.permitted() {
		if selector, ours := strings.CutSuffix(line, " "+resource); ours {
			selectors = append(selectors, selector)
		}
	}
	return selectors
}

func (w *world) match(class string, match v1alpha1.Match) {
	w.editClass(class, func(c *v1alpha1.GPUClassSpec) { c.Match = &match })
}

func TestAProfileThatNobodyHasSeenIsSpeltAsDriversDo(t *testing.T) {
	for written, want := range map[string]string{
		"A100D-1-10CME": "A100D-1-10CME", "m10-2b4": "M10-2B4", "B200X-1-23CNOME": "B200X-1-23CNOME", "dc-1-24qgfx": "RTX Pro 6000 Blackwell DC-1-24QGFX",
		"H200X-1-18CMEALL": "H200X-1-18CMEALL", "RTX5000-Ada-4Q": "RTX5000-Ada-4Q", "rtx5000-ada-4q": "RTX5000-Ada-4Q", "RTX5000-ADA-4Q": "RTX5000-Ada-4Q",
		"rtx pro 6000 blackwell dc-48c": "RTX Pro 6000 Blackwell DC-48C",
	} {
		w := newWorld(t)
		w.kubeVirt(&virtv1.PermittedHostDevices{})
		w.match("l40s", v1alpha1.Match{Profiles: []string{written}})
		assert.Equal(t, []string{"GRID " + want, "NVIDIA " + want}, w.selectors(l40s))
	}
}

func TestANameThatAnAgentHasSeenIsPreferredAndOutlastsAReboot(t *testing.T) {
	w := newWorld(t)
	w.kubeVirt(&virtv1.PermittedHostDevices{})
	w.match("l40s", v1alpha1.Match{Profiles: []string{"dc-8c", "gvtg_v5_8"}})
	assert.Equal(t, []string{"GRID RTX Pro 6000 Blackwell DC-8C", "NVIDIA RTX Pro 6000 Blackwell DC-8C", "gvtg_v5_8"}, w.selectors(l40s))

	seen := []string{"GRID RTX Pro 4500 Blackwell DC-8C", "NVIDIA RTX Pro 4500 Blackwell DC-8C", "GVTg_V5_8"}
	w.sees("n1", "l40s 10de:2c3a RTX Pro 4500 Blackwell DC-8C", "l40s 8086:5912 GVTg_V5_8", " 10de:1eb8 T4-4Q")
	assert.Equal(t, seen, w.selectors(l40s))

	w.sees("n1")
	w.restart()
	assert.Subset(t, w.selectors(l40s), seen)

	w.match("l40s", v1alpha1.Match{Profiles: []string{"t4-4q"}})
	assert.Equal(t, []string{"GRID T4-4Q", "NVIDIA T4-4Q"}, w.selectors(l40s))
}

func TestTheMDevsOfAClassThatNamesNoProfileAreKept(t *testing.T) {
	w := newWorld(t)
	w.kubeVirt(&virtv1.PermittedHostDevices{})
	w.match("l40s", v1alpha1.Match{PCIIDs: []string{"10de:1eb8"}})
	w.sees("n1", "l40s 10de:1eb8 T4-4Q")
	assert.Equal(t, []string{"GRID T4-4Q", "NVIDIA T4-4Q"}, w.selectors(l40s))
	w.sees("n1")
	w.sees("n2", "l40s 10de:1eb8 T4-8Q")
	assert.Equal(t, []string{"GRID T4-4Q", "NVIDIA T4-4Q", "GRID T4-8Q", "NVIDIA T4-8Q"}, w.selectors(l40s))
}

func TestUnderHCOASecondGraceClassIsStillKnownAsOne(t *testing.T) {
	w := newWorld(t)
	w.match("h100", v1alpha1.Match{PCIIDs: []string{"10de:2342"}})
	kubevirt := &virtv1.KubeVirt{ObjectMeta: w.meta("kubevirt", "kubevirt")}
	kubevirt.OwnerReferences = []metav1.OwnerReference{{APIVersion: "hco.kubevirt.io/v1", Kind: "HyperConverged", Name: "hco", Controller: new(true)}}
	kubevirt.Spec.Configuration.PermittedHostDevices = &virtv1.PermittedHostDevices{
		PciHostDevices: []virtv1.PciHostDevice{{PCIVendorSelector: "10DE:2342", ResourceName: "example.com/first"}},
	}
	w.store.Put(kubevirt)
	w.after(time.Second)
	assert.Contains(t, meta.FindStatusCondition(w.getClass("h100").Status.Conditions, "Permitted").Message, `"pciDeviceSelector":"10de:2342"`)
}

func TestTheSelectorIsThatOfTheRealCardsAndAMixWithGraceIsTold(t *testing.T) {
	w := newWorld(t)
	mixed := func() string {
		w.after(time.Second)
		return ptr.Deref(meta.FindStatusCondition(w.getClass("h100").Status.Conditions, "MixedCards"), metav1.Condition{}).Message
	}
	w.kubeVirt(&virtv1.PermittedHostDevices{})
	w.sees("n1", rawName+" 10de:2348")
	assert.Equal(t, []string{"10DE:2348"}, w.selectors(rawName), "another plugin's cards")

	w.sees("n1")
	w.match("h100", v1alpha1.Match{PCIIDs: []string{"10de:2330", "10de:2342"}})
	assert.Equal(t, []string{"10DE:2330"}, w.selectors(rawName))
	assert.Contains(t, mixed(), "it has Grace cards (10DE:2342) and others (10DE:2330)")

	w.sees("n1", "h100 10de:2342")
	w.sees("n2", "h100 10de:2342")
	assert.Equal(t, []string{"10DE:2342"}, w.selectors(rawName))
	assert.Empty(t, mixed())

	w.sees("n2", "h100 10de:2330")
	assert.Contains(t, mixed(), "give the Grace cards a class of their own")

	w.store.Delete(store.Get[*v1alpha1.GPUNode](w.store, "", "n2"), w.now)
	assert.Empty(t, mixed())
	w.sees("n1")
	assert.Equal(t, []string{"10DE:2342"}, w.selectors(rawName), "while the node is away")
}
