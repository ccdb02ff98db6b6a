package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/yaml"
)

// dumpedWith returns a dump of objects, and of a pod so that none is missed.
func dumpedWith(objects ...string) string {
	return string(dumpOf(append(objects, pod("other/web", "cpu: 1", "nodeName: n1"), object("Namespace", "other"))))
}

// lastApplied is the metadata that kubectl apply leaves on an object.
func lastApplied(text string) string {
	return fmt.Sprintf(", annotations: {kubectl.kubernetes.io/last-applied-configuration: '%s'}", must(yaml.YAMLToJSON([]byte(text))))
}

func TestHandWrittenObjectIsAppliedOverADump(t *testing.T) {
	stopped := dumpedWith(h100, node("n1", 4), machine("a/v", "Halted", guest("", one), hold, "status: {printableStatus: Stopped}"),
		device("a/v-gpu-0"+ownedBy("VirtualMachine", "v, uid: uid-2, controller: true"), 1, "phase: Bound, nodeName: n1"))
	larger := machine("a/v, uid: mine", "Always", guest("", one, one, one))
	budget := func(meta, spec string) string { return object("GPUBudget", "a/b"+meta, "spec: {"+spec+"}") }
	capped := func(meta string) string {
		return dumpedWith(h100, node("n1", 4), device("a/d", 3), budget(meta, "total: 2"))
	}
	const applied = "is applied over standard input: document "
	play(t, scenario{
		name:   "a stopped VM grows, and is still its device's owner",
		input:  lines{stopped, larger},
		want:   lines{"a/v-gpu-1 Attached n1", "h100 1/1"},
		stderr: lines{"document 2 (VirtualMachine v) " + applied + "1, item"},
	}, scenario{
		name:   "the dump comes last, and again",
		input:  lines{larger, stopped, stopped},
		want:   lines{"a/v-gpu-1 Attached n1", "h100 1/1"},
		stderr: lines{applied + "2, item"},
	}, scenario{
		name:   "one field is enough",
		input:  lines{stopped, object("VirtualMachine", "v", "spec: {runStrategy: Always}")},
		args:   lines{"-n", "a"},
		want:   lines{"a/v-gpu-0 Attached n1", "h100 3/3"},
		stderr: lines{applied},
	}, scenario{
		name:   "a budget is raised",
		input:  lines{capped(""), budget("", "total: 3")},
		want:   lines{"a/d Bound n1", "h100 1/1"},
		stderr: lines{applied},
	}, scenario{
		name:   "a field that is left out stays",
		input:  lines{capped(""), budget("", "classes: {h100: 3}")},
		want:   lines{"a/d Pending OverBudget", "h100 4/4"},
		stderr: lines{applied},
	}, scenario{
		name:   "unless it was applied",
		input:  lines{capped(lastApplied(budget("", "total: 2"))), budget("", "classes: {h100: 3}")},
		want:   lines{"a/d Bound n1", "h100 1/1"},
		stderr: lines{applied},
	}, scenario{
		name:   "or is null",
		input:  lines{capped(""), budget("", "total: null")},
		want:   lines{"a/d Bound n1", "h100 1/1"},
		stderr: lines{applied},
	}, scenario{
		name: "labels are merged, and status and age stay",
		input: lines{dumpedWith(h100, node("n1, labels: {zone: b}", 1), device("a/z", 1)), node("n1, labels: {rack: r}", 8),
			object("GPUDevice", "a/z, creationTimestamp: 2999-01-01T00:00:00Z", "spec: {nodeSelector: {zone: b, rack: r}}"),
			device("a/a, creationTimestamp: 2027-01-01T00:00:00Z", 1)},
		want:   lines{"a/a Pending NoCapacity", "a/z Bound n1", "h100 0/0"},
		stderr: lines{applied},
	})
}

func TestRunningVMKeepsItsVMI(t *testing.T) {
	dump := dumpedWith(h100, node("n1", 2), node("n2", 4), object("GPUBudget", "a/b", "spec: {total: 3}"), machine("a/v", "Always", guest("", one, one)),
		instance("a/v"+ownedBy("VirtualMachine", "v, uid: uid-4, controller: true"), guest("", one, one), "phase: Running, nodeName: n1"))
	with := func(count int) string {
		return documents(dump, machine("a/v", "Always", guest("", strings.Fields(strings.Repeat(one+" ", count))...)))
	}
	got := execute(with(3), "-f", "-", "-o", "json")
	assert.Equal(t, lines{"a/v-gpu-0 Attached n1", "h100 4/4"}, got.summary(t))
	assert.Contains(t, got.stderr, "a/v has a VMI, which stays as it is")
	assert.NotContains(t, got.stderr, "OverBudget", "a restart gives two back")
	assert.Contains(t, execute(with(4), "-f", "-").stderr, "VirtualMachine a/v: OverBudget")

	got = execute(with(3), "-f", "-", "-o", "json", "--drain", "n1")
	assert.Equal(t, lines{"a/v-gpu-0 Attached n2", "h100 1/1", "evict a/v"}, got.summary(t))
	assert.NotContains(t, got.stderr, "has a VMI")
}

func TestWhatCannotBeApplied(t *testing.T) {
	dump := dumpedWith(h100, node("n1", 4), device("a/d", 2))
	for _, c := range [][2]string{
		{device("a/d", 3), "count is immutable"},
		{object("GPUDevice", "a/d", "spec: {className: a100}"), "className is immutable"},
		{object("GPUClass", "h100", "spec: {mode: VGPU}"), "mode is immutable"},
		{rawClass, "resourceName is immutable"},
		{object("GPUDevice", "a/d, lables: {}"), `unknown field "metadata.lables"`},
		{object("GPUClass", "h100", "spec: {maxPerVM: 0}"), "spec.maxPerVM"},
		{documents(device("a/d", 2), device("a/d", 2)), "given twice, first in standard input: document 2"},
		{device("a/d, resourceVersion: '898'", 3), "remove metadata.resourceVersion from an edited copy"},
	} {
		got := execute(documents(dump, c[0]), "-f", "-")
		assert.Equal(t, 1, got.code, c[0])
		assert.Empty(t, got.stdout, c[0])
		assert.Contains(t, got.stderr, c[1])
	}
}
