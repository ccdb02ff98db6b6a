package agent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/host"
)

func class(name string, age time.Duration, spec v1alpha1.GPUClassSpec) *v1alpha1.GPUClass {
	created := metav1.NewTime(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(-age))
	return &v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: created}, Spec: spec}
}

func TestWhichUnitsAClassMatches(t *testing.T) {
	h := build(t, host.Shapes["vgpu-virtual-functions"])
	for name, c := range map[string]struct {
		mode  v1alpha1.Mode
		match *v1alpha1.Match
		want  []string
	}{
		"a profile":                    {"VGPU", &v1alpha1.Match{Profiles: []string{"L40S-12Q"}}, []string{vf}},
		"with a prefix, in any case":   {"VGPU", &v1alpha1.Match{Profiles: []string{"grid l40s-12q"}}, []string{vf}},
		"not by a part of the name":    {"VGPU", &v1alpha1.Match{Profiles: []string{"L40S-1"}}, nil},
		"an ID takes functions in use": {"VGPU", &v1alpha1.Match{PCIIDs: []string{"10DE:26B9"}}, []string{vf, "0000:41:00.5"}},
		"both lists":                   {"VGPU", &v1alpha1.Match{PCIIDs: []string{"10de:26b9"}, Profiles: []string{"L40S-12Q"}}, []string{vf}},
		"only one of two lists":        {"VGPU", &v1alpha1.Match{PCIIDs: []string{"10de:2330"}, Profiles: []string{"L40S-12Q"}}, nil},
		"passthrough takes no vGPU":    {"Passthrough", &v1alpha1.Match{PCIIDs: []string{"10de:26b9"}}, nil},
		"no match":                     {"VGPU", nil, nil},
	} {
		var got []string
		for _, u := range scan(t, h, class("c", 0, v1alpha1.GPUClassSpec{Mode: c.mode, Match: c.match})).Units {
			if u.Class == "c" {
				got = append(got, u.ID)
			}
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestAUnitSaysThatAClassOfTheWrongModeNamesIt(t *testing.T) {
	u := unitOf(t, scan(t, build(t, host.L40SVirtualFunctions), class("l40s", 0, passthrough("", "10de:26b9"))), vf)
	assert.Equal(t, "class l40s names its PCI ID, but a unit of type VF needs a class of mode VGPU", u.Message)
}

func TestAUnitGoesToTheOlderClass(t *testing.T) {
	h := build(t, twoModels)
	spec := passthrough("", "10de:2330")
	u := unitOf(t, scan(t, h, class("a", 0, spec), class("b", time.Hour, spec)), h100A)
	assert.True(t, u.Healthy)
	assert.Equal(t, "b", u.Class)
	assert.Equal(t, "also matches a, and goes to the oldest class, b", u.Message)

	assert.Equal(t, "a", unitOf(t, scan(t, h, class("b", 0, spec), class("a", 0, spec)), h100A).Class, "a tie goes by name")
	unapplied := &v1alpha1.GPUClass{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: spec}
	assert.Equal(t, "b", unitOf(t, scan(t, h, unapplied, class("b", 0, spec)), h100A).Class)
}

func TestScanSeesAConflictOnlyWhereClassesMustMeet(t *testing.T) {
	h := build(t, twoModels)
	a, b := class("a", 0, passthrough(gpu, "10de:2330")), class("b", 0, passthrough(gpu, "10de:26b9"))
	assert.Equal(t, "ClassConflict", unitOf(t, scan(t, h, a, b), h100A).Reason)
	a.Spec.NodeSelector, b.Spec.NodeSelector = map[string]string{"pool": "a"}, map[string]string{"pool": "b"}
	assert.True(t, unitOf(t, scan(t, h, a, b), h100A).Healthy)
}

func TestAFunctionThatIsNoGPUIsListedOnceAClassNamesIt(t *testing.T) {
	h := build(t, host.EightH100)
	assert.Len(t, scan(t, h).Units, 9)
	status := scan(t, h, class("nvswitch", 0, passthrough("", "10de:22a3")))
	assert.Len(t, status.Units, 13)
	assert.EqualValues(t, 4, status.Offered)
	assert.EqualValues(t, 8, status.Unmatched)
}

func TestAGroupGoesToTheGPUThatAClassNames(t *testing.T) {
	h := build(t, func(h *host.Host) {
		h.PCI(host.Function{Address: card, ID: "8086:3e92", Group: 1, Class: host.VGA})
		h.PCI(host.Function{Address: card2, ID: "10de:1eb8", Group: 1})
		h.PCI(host.Function{Address: "0000:40:00.0", ID: "10de:1aef", Group: 1, Class: host.Audio})
	})
	status := scan(t, h, class("t4", 0, passthrough("", "10de:1eb8")), class("audio", 0, passthrough("", "10de:1aef")))
	assert.True(t, unitOf(t, status, card2).Healthy)
	assert.Equal(t, "SharedGroup", unitOf(t, status, card).Reason)
	assert.Equal(t, "SharedGroup", unitOf(t, status, "0000:40:00.0").Reason)
}

// mixedTypes has two mdevs and one virtual function, all of profile T4-4Q.
func mixedTypes(h *host.Host) {
	h.PCI(host.Function{Address: card, ID: "10de:1eb8", Group: 30, Driver: "nvidia"})
	h.VGPUVF(card, host.Function{Address: vf, ID: "10de:1eb8", Group: 74}, t4x4Q.ID, t4x4Q)
	h.Offered[vf] = host.Offer{Group: 74}
	h.PCI(host.Function{Address: card2, ID: "10de:1eb8", Group: 31, Driver: "nvidia"})
	for _, group := range []int{80, 81} {
		h.Offered[h.MDev(card2, t4x4Q, group)] = host.Offer{Group: group}
	}
}

func TestAClassMixesMDevsAndVirtualFunctionsOnlyWithOnePerVM(t *testing.T) {
	h := build(t, mixedTypes)
	c := class("t4", 0, vgpu("", "T4-4Q"))
	assert.EqualValues(t, 3, scan(t, h, c).Offered)
	c.Spec.MaxPerVM = new(int32(2))
	status := scan(t, h, c)
	assert.EqualValues(t, 2, status.Offered)
	assert.Equal(t, "MixedTypes", unitOf(t, status, vf).Reason)
}

func TestUnitsThatTheirTroubleKeepsOutOfAClassCountAsWithheld(t *testing.T) {
	assert.EqualValues(t, 1, scan(t, build(t, host.Shapes["two-gpus-one-group"]), class("t4", 0, passthrough("", "10de:1eb8"))).Withheld)
	assert.EqualValues(t, 1, scan(t, build(t, host.Shapes["full-card-without-nvml"]), class("h200", 0, vgpu("", "H200X-141C"))).Withheld)
}
