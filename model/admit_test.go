package model_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/store"
	"github.com/gpuberth/gpuberth/model"
)

func hostDevices(deviceName string) func(*template) {
	return func(t *template) {
		t.Spec.Domain.Devices.HostDevices = []virtv1.HostDevice{{Name: "h", DeviceName: deviceName}}
	}
}

func TestAVMIIsRewrittenToOneEntryPerUnit(t *testing.T) {
	w := tenants(t, "acme", "")
	w.device(acme, "train", "l40s", 3)
	display := &virtv1.VGPUOptions{Display: &virtv1.VGPUDisplayOptions{Enabled: ptr.To(true)}}
	w.vm("vm", hostDevices("GPUberth.io/H100"), func(t *template) {
		t.ObjectMeta.Annotations = map[string]string{"gpuberth.io/references": "forged"}
		t.Spec.Domain.Devices.GPUs = []virtv1.GPU{{Name: "a", DeviceName: train, VirtualGPUOptions: display}, {Name: "a-1", DeviceName: "example.com/other"}}
	})
	v := w.newVMI("vm")
	require.Nil(t, w.AdmitVMI(v))
	assert.Equal(t, []virtv1.GPU{
		{Name: "a", DeviceName: l40s, VirtualGPUOptions: display}, {Name: "a-1", DeviceName: "example.com/other"},
		{Name: "a-2", DeviceName: l40s}, {Name: "a-3", DeviceName: l40s},
	}, v.Spec.Domain.Devices.GPUs)
	assert.Equal(t, []virtv1.HostDevice{{Name: "h", DeviceName: rawName}}, v.Spec.Domain.Devices.HostDevices)
	// Running VMIs store this, so it must go on being read.
	assert.JSONEq(t, `[{"device":"train","class":"l40s","resourceName":"gpuberth.io/l40s","count":3},
		{"class":"h100","resourceName":"nvidia.com/GH100_H100","count":1}]`, v.Annotations["gpuberth.io/references"])
}

func TestARawNameIsLeftAloneUnlessItIsAsClass(t *testing.T) {
	w := tenants(t, "acme total=1", "")
	w.node("n1", 8)
	w.run("old", gpus(rawName), func(t *template) { t.ObjectMeta.Annotations = map[string]string{"gpuberth.io/references": "forged"} })
	assert.Empty(t, w.vmi("old").Annotations)
	assert.Equal(t, "n1", w.nodeOf("old"))

	w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.RawUse = v1alpha1.RawUseAsClass })
	w.run("new", gpus(rawName))
	assert.Equal(t, states{"new-gpu-0": "Pending OverBudget"}, w.devices())
	assert.Equal(t, model.NotEntitled, w.AdmitPod(w.newPod(acme, "pod", 1), false).Reason)
}

func TestAVMIIsRefusedOnlyForWhatWaitingCannotMend(t *testing.T) {
	for want, changes := range map[string][]func(*template){
		`ClassNotFound: there is no GPUClass "a100"; the classes are h100, h100-alt, l40s, t4`: {gpus("gpuberth.io/a100")},
		`DeviceNotFound: there is no GPUDevice "theirs" in namespace tenant-acme`:              {gpus("device.gpuberth.io/theirs")},
		"DeviceNotFound: the GPUDevice held-gpu-0 belongs to the VM held":                      {gpus("device.gpuberth.io/held-gpu-0")},
		`ClassNotFound: there is no GPUClass "train"; to name the GPUDevice, write ` + train:   {gpus("gpuberth.io/train")},
		"NotEntitled: class t4 needs a grant":                                                  {gpus("gpuberth.io/t4")},
		"OverMaxPerVM: 2 units of class t4 are more than its maxPerVM of 1":                    {gpus("gpuberth.io/t4", "gpuberth.io/t4")},
		"OverMaxPerVM: 3 units of class h100 are more than its maxPerVM of 2":                  {gpus(train, h100)},
		"InvalidRequest: a VM can have only one vGPU class":                                    {gpus(l40s, "gpuberth.io/t4")},
		"InvalidRequest: nvidia.com/GH100_H100 is in both gpus and hostDevices":                {gpus(h100), hostDevices(rawName)},
		"InvalidRequest: the GPUDevice train is named twice":                                   {gpus(train, train)},
		"InvalidRequest: the classes h100 and h100-alt share":                                  {gpus(h100, "gpuberth.io/h100-alt")},
		`InvalidRequest: the deviceName "devices.gpuberth.io/train" is neither`:                {gpus("devices.gpuberth.io/train")},
		"InvalidRequest: the VM asks for more than 1024":                                       {h100s(1025)},
	} {
		t.Run(want, func(t *testing.T) {
			w := tenants(t, "acme", "")
			w.class("t4", func(c *v1alpha1.GPUClassSpec) { c.Mode = v1alpha1.ModeVGPU })
			w.editClass("h100", func(c *v1alpha1.GPUClassSpec) { c.MaxPerVM = ptr.To[int32](2) })
			w.device(acme, "train", "h100", 2)
			w.device("tenant-other", "theirs", "h100", 1)
			w.run("held", h100s(1))
			w.vm("vm", changes...)
			refusal := w.AdmitVMI(w.newVMI("vm"))
			require.NotNil(t, refusal)
			assert.Contains(t, refusal.String(), want)
			assert.Equal(t, refusal, w.CheckVM(store.Get[*virtv1.VirtualMachine](w.store, acme, "vm")))
		})
	}
}

func TestAVMOverBudgetIsWarnedAndItsVMIAdmitted(t *testing.T) {
	w := tenants(t, "acme total=2", "")
	w.node("n1", 8)
	check := func(vm string) *model.Refusal { return w.CheckVM(store.Get[*virtv1.VirtualMachine](w.store, acme, vm)) }
	w.run("running", h100s(2))
	w.vm("more", h100s(1))
	w.vm("no-gpu")
	w.vm("misspelt", func(t *template) { t.ObjectMeta.Annotations = map[string]string{"gpuberth.io/hold": "yes"} })
	w.vm("unknown", func(t *template) { t.ObjectMeta.Annotations = map[string]string{"gpuberth.io/holds": "true"} })
	assert.Contains(t, check("unknown").Message, "gpuberth.io/holds has no effect")
	assert.Nil(t, check("running"), "its own use is not held against it")
	assert.Nil(t, check("no-gpu"))
	assert.Equal(t, model.OverBudget, check("more").Reason)
	assert.Contains(t, check("misspelt").Message, `gpuberth.io/hold is "yes"`)
	assert.Nil(t, w.AdmitVMI(w.newVMI("more")))
}

func TestOnlyKubeVirtsOwnLauncherIsTrusted(t *testing.T) {
	w := tenants(t, "acme", "")
	w.run("vm", gpus(l40s))
	launcher := func(change func(*corev1.Pod)) *corev1.Pod {
		p := w.newLauncher(w.vmi("vm"))
		change(p)
		return p
	}
	assert.Equal(t, model.NotEntitled, w.AdmitPod(launcher(func(*corev1.Pod) {}), false).Reason)
	assert.Equal(t, model.NotEntitled, w.AdmitPod(launcher(func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests[l40s] = units(2) }), true).Reason)
	assert.Contains(t, w.AdmitPod(launcher(func(p *corev1.Pod) { p.Spec.NodeName = "n1" }), true).Message, "cannot set nodeName")
	assert.Contains(t, w.AdmitPod(launcher(func(p *corev1.Pod) { p.Labels["kubevirt.io/migrationJobUID"] = "x" }), true).Message, "cannot migrate")

	forged := w.newPod(acme, "forged", 1)
	forged.Annotations = map[string]string{"gpuberth.io/vmi": string(w.vmi("vm").UID), "gpuberth.io/node": "n1", "gpuberth.io/pinned-at": "x"}
	require.Nil(t, w.AdmitPod(forged, false))
	assert.Empty(t, forged.Annotations)
	assert.Equal(t, []corev1.PodSchedulingGate{{Name: "gpuberth.io/binder"}}, forged.Spec.SchedulingGates)
}

func TestADeviceIsRefusedForItsTermsAndWarnedOfAWait(t *testing.T) {
	w := tenants(t, "acme total=4 nogrant", "")
	w.node("n1", 2)
	for _, c := range []struct {
		class    string
		count    int32
		reason   model.Reason
		admitted bool
	}{
		{"h100", 2, "", true},
		{"h100", 3, model.NoCapacity, true},
		{"a100", 1, model.ClassNotFound, true},
		{"h100", 5, model.OverBudget, false},
		{"l40s", 1, model.NotEntitled, false},
	} {
		refusal, admitted := w.CheckDevice(&v1alpha1.GPUDevice{ObjectMeta: w.meta(acme, "d"), Spec: v1alpha1.GPUDeviceSpec{ClassName: c.class, Count: &c.count}})
		assert.Equal(t, c.reason, ptr.Deref(refusal, model.Refusal{}).Reason, c)
		assert.Equal(t, c.admitted, admitted, c)
	}
}
