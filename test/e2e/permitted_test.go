package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

var someoneElses = kubevirtv1.PciHostDevice{PCIVendorSelector: "8086:6F54", ResourceName: "intel.com/qat"}

func permitOnlySomeoneElses(r *rig.Test) *kubevirtv1.KubeVirt {
	kubevirt := rig.KubeVirt()
	r.Edit(kubevirt, func() {
		kubevirt.Spec.Configuration.PermittedHostDevices = &kubevirtv1.PermittedHostDevices{PciHostDevices: []kubevirtv1.PciHostDevice{someoneElses}}
	})
	return kubevirt
}

func TestBinderPermitsEveryClass(t *testing.T) {
	r := rig.Use(t)
	kubevirt := permitOnlySomeoneElses(r)
	list := func() *kubevirtv1.PermittedHostDevices { return kubevirt.Spec.Configuration.PermittedHostDevices }
	r.Until("the classes' entries", kubevirt, func() bool { return len(list().PciHostDevices) == 2 })
	assert.Equal(t, []kubevirtv1.PciHostDevice{someoneElses, {PCIVendorSelector: "10DE:2330", ResourceName: "gpuberth.io/h100", ExternalResourceProvider: true}}, list().PciHostDevices)
	assert.Contains(t, list().MediatedDevices, kubevirtv1.MediatedHostDevice{MDEVNameSelector: "GRID T4-4Q", ResourceName: "gpuberth.io/t4-4q", ExternalResourceProvider: true})
	assert.Contains(t, kubevirt.Spec.Configuration.DeveloperConfiguration.FeatureGates, "HostDevices")
	vm := rig.VM(ns, "listed", rig.Class("t4-4q", 1))
	r.Create(vm)
	r.Running(vm)

	r.Delete(r.Free("h100", 16))
	r.Until("the class's entry to go", kubevirt, func() bool { return len(list().PciHostDevices) == 1 })
	assert.Equal(t, someoneElses, list().PciHostDevices[0])
}

func TestUnderGitOpsTheClassGivesTheEntryToAdd(t *testing.T) {
	r := rig.Use(t)
	r.RestartBinders("--manage-permitted-host-devices=false")
	kubevirt, class := permitOnlySomeoneElses(r), r.Free("h100", 16)
	r.Until("Permitted=False", class, func() bool { return meta.IsStatusConditionFalse(class.Status.Conditions, v1alpha1.ConditionPermitted) })
	awaitRefusal(r, rig.VMI(ns, "left-out", rig.Class("h100", 1)), "NotPermitted")

	entry := regexp.MustCompile(`\{.*\}`).FindString(meta.FindStatusCondition(class.Status.Conditions, v1alpha1.ConditionPermitted).Message)
	r.Edit(kubevirt, func() {
		list := kubevirt.Spec.Configuration.PermittedHostDevices
		assert.Equal(t, &kubevirtv1.PermittedHostDevices{PciHostDevices: []kubevirtv1.PciHostDevice{someoneElses}}, list)
		require.NoError(t, json.Unmarshal([]byte(entry), list))
	})
	r.Until("the class to be ready", class, func() bool { return meta.IsStatusConditionTrue(class.Status.Conditions, v1alpha1.ConditionReady) })
	vm := rig.VM(ns, "listed", rig.Class("h100", 1))
	r.Create(vm)
	r.Running(vm)
}

func TestWriteThatKeepsFailingIsToldAndCounted(t *testing.T) {
	r := rig.Use(t)
	r.Intercept(func(request rig.Request, forward func() int) {
		if request.Method != http.MethodPost || !strings.HasSuffix(request.Path, "/gpudevices") {
			forward()
		}
	})
	vm := rig.VM(ns, "stuck", rig.Class("h100", 1))
	r.Create(vm)
	assert.Contains(t, r.Event(vm, "WriteFailed"), "cannot write the GPUDevice stuck-gpu-0")
	assert.Positive(t, scrape(r, r.Leader())[`gpuberth_write_failures_total{kind="GPUDevice"}`])
	r.Intercept(nil)
	r.Running(vm)
}
