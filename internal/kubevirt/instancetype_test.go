package kubevirt_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuberth/gpuberth/internal/kubevirt"
)

// objects holds YAML by "Kind namespace/name".
type objects map[string]string

var errForbidden = errors.New("forbidden")

func (o objects) get(namespace, name string, into kubevirt.Object) (bool, error) {
	text, found := o[reflect.TypeOf(into).Elem().Name()+" "+namespace+"/"+name]
	if text == "forbidden" {
		return false, errForbidden
	}
	return found, yaml.UnmarshalStrict([]byte(text), into)
}

func parseVM(t *testing.T, text string) *virtv1.VirtualMachine {
	t.Helper()
	vm := &virtv1.VirtualMachine{}
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), vm))
	vm.Namespace, vm.Name = "a", "v"
	return vm
}

func typeWith(gpu string) string {
	return "{metadata: {uid: u, generation: 2}, spec: {cpu: {guest: 2}, memory: {guest: 2Gi}, gpus: [{name: g, deviceName: " + gpu + "}]}}"
}

func TestWhichVersionOfItsTypeAVMHas(t *testing.T) {
	cluster := objects{
		"VirtualMachineClusterInstancetype /t": typeWith("today"),
		"VirtualMachineInstancetype a/t":       typeWith("local"),
		"ControllerRevision a/v-t-u-1":         "{data: " + typeWith("stored") + "}",
		"ControllerRevision a/secret":          "forbidden",
	}
	stored := func(name, revision string) string {
		return "\nstatus: {instancetypeRef: {name: " + name + ", controllerRevisionRef: {name: " + revision + "}}}"
	}
	const ofT, ofGone = "spec: {instancetype: {name: t}}", "spec: {instancetype: {name: gone}}"
	for name, c := range map[string]struct {
		vm   string
		want []string
		err  error
	}{
		"no type":                  {"spec: {template: {spec: {domain: {devices: {gpus: [{name: g, deviceName: own}, {name: dra}]}}}}}", []string{"own"}, nil},
		"the cluster's":            {ofT, []string{"today"}, nil},
		"the namespace's":          {"spec: {instancetype: {name: t, kind: virtualmachineinstancetypes}}", []string{"local"}, nil},
		"changed since":            {ofT + stored("t", "v-t-u-1"), []string{"stored"}, nil},
		"deleted since":            {ofGone + stored("gone", "v-t-u-1"), []string{"stored"}, nil},
		"a revision in the spec":   {"spec: {instancetype: {name: t, revisionName: v-t-u-1}}", []string{"stored"}, nil},
		"just given another type":  {ofT + stored("earlier", "v-t-u-1"), []string{"today"}, nil},
		"no revision, but no edit": {ofT + stored("t", "v-t-u-2"), []string{"today"}, nil},
		"no revision":              {ofT + stored("t", "v-t-u-0"), []string{"today"}, &kubevirt.MissingError{Kind: "ControllerRevision", Name: "v-t-u-0", Guessed: true}},
		"no revision and no type":  {ofGone + stored("gone", "r"), nil, &kubevirt.MissingError{Kind: "ControllerRevision", Name: "r"}},
		"an unreadable revision":   {ofT + stored("t", "secret"), []string{"today"}, errForbidden},
		"an unknown type":          {ofGone, nil, &kubevirt.MissingError{Kind: "VirtualMachineClusterInstancetype", Name: "gone"}},
		"an unknown preference": {"spec: {instancetype: {name: t}, preference: {name: p}}", []string{"today"},
			&kubevirt.MissingError{Kind: "VirtualMachineClusterPreference", Name: "p", Preference: true}},
	} {
		t.Run(name, func(t *testing.T) {
			vm := parseVM(t, c.vm)
			vmi, err := kubevirt.VMIOf(vm, cluster.get)
			assert.Equal(t, c.err, err)
			assert.ElementsMatch(t, c.want, kubevirt.DeviceNames(&vmi.Spec))
			assert.Equal(t, parseVM(t, c.vm), vm)
		})
	}
}

func TestGPUsInBothTheVMAndItsType(t *testing.T) {
	cluster := objects{"VirtualMachineClusterInstancetype /t": typeWith("typed")}
	withDevices := func(list string) *virtv1.VirtualMachine {
		return parseVM(t, "spec: {instancetype: {name: t}, template: {spec: {domain: {devices: {"+list+": [{name: h, deviceName: own}]}}}}}")
	}
	_, err := kubevirt.VMIOf(withDevices("gpus"), cluster.get)
	assert.EqualError(t, err, "KubeVirt refuses a VM that sets spec.template.spec.domain.devices.gpus when its instance type t does too; "+
		"remove that from the VM, or choose another type")

	vmi, err := kubevirt.VMIOf(withDevices("hostDevices"), cluster.get)
	require.NoError(t, err)
	assert.Equal(t, []string{"typed", "own"}, kubevirt.DeviceNames(&vmi.Spec))
}
