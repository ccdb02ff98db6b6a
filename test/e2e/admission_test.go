package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

type warnings []string

func (w *warnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	*w = append(*w, text)
}

func TestVMThatCanNeverStartIsRefusedWithTheCause(t *testing.T) {
	for _, c := range []struct {
		name    string
		options []rig.VMOption
		words   []string
	}{
		{"unknown class", []rig.VMOption{rig.Class("a100", 1)}, []string{"ClassNotFound", "a100"}},
		{"over maxPerVM", []rig.VMOption{rig.Class("t4-4q", 2)}, []string{"OverMaxPerVM", "t4-4q", "2", "1"}},
		{"one class in both lists", []rig.VMOption{rig.Class("h100", 1), rig.HostDevices("gpuberth.io/h100", 1)}, []string{"gpuberth.io/h100", "both gpus and hostDevices"}},
		{"two vGPU classes", []rig.VMOption{rig.Class("t4-4q", 1), rig.Class("l40s-24q", 1)}, []string{"one vGPU class", "t4-4q", "l40s-24q"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rig.Use(t)
			var warned warnings
			config := rest.CopyConfig(r.TenantConfig(ns))
			config.WarningHandlerWithContext = &warned
			tenant, err := rig.NewClient(config)
			r.Must(err)

			refusal := tenant.Create(t.Context(), rig.VMI(ns, "bare", c.options...))
			vm := rig.VM(ns, "train", c.options...)
			r.Must(tenant.Create(t.Context(), vm))
			for _, word := range c.words {
				assert.ErrorContains(t, refusal, word)
				assert.Contains(t, strings.Join(warned, "\n"), word, "kubectl's warning")
				assert.Contains(t, r.Refusal(vm), word, "the VM's Failure condition")
			}
			assert.Empty(t, r.Devices(ns))
		})
	}
}

func TestMaxPerVMAllowsExactlyThatMany(t *testing.T) {
	r := rig.Use(t)
	class := r.Free("h100", 16)
	r.Edit(class, func() { class.Spec.MaxPerVM = new(int32(3)) })
	awaitRefusal(r, rig.VMI(ns, "four", rig.Class("h100", 4)), "OverMaxPerVM")

	vm := rig.VM(ns, "three", rig.Class("h100", 3))
	r.Create(vm)
	assert.Len(t, rig.Addresses(r.Running(vm)), 3)
}

// KubeVirt refuses two displays, so the webhook must not copy one to each of a device's units.
func TestDeviceOfSeveralUnitsKeepsOneDisplay(t *testing.T) {
	r := rig.Use(t)
	r.Create(rig.Device(ns, "pair", "h100", 2))
	r.DeviceIn(ns, "pair", v1alpha1.PhaseBound)
	vm := rig.VM(ns, "desktop", rig.NamedDevice("pair"), withDisplays)
	r.Create(vm)

	gpus := r.Running(vm).Spec.Domain.Devices.GPUs
	require.Len(t, gpus, 2)
	assert.NotEqual(t, gpus[0].Name, gpus[1].Name)
	assert.NotNil(t, gpus[0].VirtualGPUOptions)
	assert.Nil(t, gpus[1].VirtualGPUOptions)
}

func withDisplays(t *rig.Template) {
	for i := range t.Spec.Domain.Devices.GPUs {
		t.Spec.Domain.Devices.GPUs[i].VirtualGPUOptions = &kubevirtv1.VGPUOptions{Display: &kubevirtv1.VGPUDisplayOptions{}}
	}
}

// awaitRefusal waits because a replica learns of a change some time after it is stored.
func awaitRefusal(r *rig.Test, vmi *kubevirtv1.VirtualMachineInstance, word string) {
	r.Namespace(vmi.Namespace)
	r.Eventually("a refusal that says "+word, func(ctx context.Context) error {
		err := r.Client.Create(ctx, vmi.DeepCopy(), client.DryRunAll)
		if err == nil {
			return errors.New("the VMI is admitted")
		}
		if strings.Contains(err.Error(), word) {
			return nil
		}
		return err
	})
}
