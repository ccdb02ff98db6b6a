package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUnknownFieldsOfForeignKinds(t *testing.T) {
	miscased := strings.Replace(guest("", one), "deviceName", "devicename", 1)
	play(t, scenario{
		name: "hand-written",
		input: lines{h100, node("n1", 4, "spec: {Unschedulable: true}"), machine("a/v", "Always", miscased), instance("a/i", miscased, ""),
			machine("a/w", "Always", strings.Replace(guest("", one), "gpus", "gpu", 1))},
		want: lines{"h100 4/4"},
		stderr: lines{
			"(Node n1): these fields are unknown, and are ignored: spec.Unschedulable\n",
			"(VirtualMachine v): these fields are unknown, and are ignored: spec.template.spec.domain.devices.gpus[0].devicename\n",
			"(VirtualMachineInstance i): these fields are unknown, and are ignored: spec.domain.devices.gpus[0].devicename\n",
			"(VirtualMachine w): these fields are unknown, and are ignored: spec.template.spec.domain.devices.gpu\n",
		},
	}, scenario{
		name:  "dumped",
		input: lines{dumpedWith(h100, node("n1", 4, "spec: {newer: 1}"), machine("a/v", "Always", miscased), machine("a/w", "Always", guest("newer: 1", one)))},
		want:  lines{"a/w-gpu-0 Attached n1", "h100 3/3"},
	}, scenario{
		name: "inlined and free-form fields are known",
		input: lines{h100, node("n1, managedFields: [{fieldsV1: {'f:spec': {}}}]", 4),
			machine("a/v", "Always", guest("volumes: [{name: root, containerDisk: {image: x}}], networks: [{name: default, pod: {}}]", one))},
		want: lines{"a/v-gpu-0 Attached n1", "h100 3/3"},
	})
}

func TestSlipsAreNoted(t *testing.T) {
	typo := machine("a/v", "Halted", guest("", "gpuberth.io/h10"))
	noted := func(name, note string, objects ...string) scenario {
		return scenario{name: name, input: append(objects, h100, node("n1", 4)), want: lines{"h100 4/4"}, stderr: lines{note}}
	}
	play(t,
		noted("a stopped VM's class", `VirtualMachine a/v: ClassNotFound: there is no GPUClass "h10"`, typo),
		noted("the same in a dump", "next start would be refused: a/v\n", dumpedWith(typo)),
		noted("no run strategy", "no runStrategy, so they do not start: a/v\n",
			machine("a/v", "null", guest("", one)), machine("a/plain", "null", guest("")), machine("a/w", "null", guest("", one), "  running: false")),
		noted("a pool", "(VirtualMachinePool p) is not planned", "apiVersion: pool.kubevirt.io/v1beta1\nkind: VirtualMachinePool\nmetadata: {name: p}\nspec: {replicas: 30}"),
		noted("a Template", "(Template t) is not planned", "apiVersion: template.openshift.io/v1\nkind: Template\nmetadata: {name: t}\n"+
			"objects: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, spec: {template: {}}}]"),
		noted("any holder of a VM's spec", "(Lab l) is not planned", "apiVersion: example.com/v1\nkind: Lab\nmetadata: {name: l}\nspec: {vm: {domain: {devices: {}}}}"),
		noted("a budget's classes", "to no effect: a/b (a10), a/b (h10)\n", object("GPUBudget", "a/b", "spec: {classes: {h10: 0, h100: 1}, grants: ['*', a10, h100]}")),
		noted("a parent", "they can order nothing: leaf (mid)\n", object("Namespace", "leaf, labels: {gpuberth.io/parent: mid}"), object("Namespace", "twig, labels: {gpuberth.io/parent: leaf}")),
	)
}

func TestPinnedPodThatNoSchedulerPlaces(t *testing.T) {
	input := documents(h100, node("n1", 4), device("a/d", 1, "phase: Attached, nodeName: n1, attachedTo: {name: v}"),
		instance("a/v", guest("", "device.gpuberth.io/d"), "phase: Scheduling"),
		pod("a/launcher, annotations: {gpuberth.io/node: n1, gpuberth.io/pinned-at: '2999-01-01T12:00:00Z'}"+ownedBy("VirtualMachineInstance", "v"), one+": 1", "schedulerName: volcano")+
			"\nstatus: {conditions: [{type: PodScheduled, status: 'False', reason: SchedulingGated}]}")
	assert.Regexp(t, `a +vmi/v +Starting +n1 +-\n`, execute(input, "-f", "-", "--at", "2999-01-01T12:00:30Z").stdout)

	late := execute(input, "-f", "-", "--at", "2999-01-01T13:00:00Z").stdout
	assert.Regexp(t, `a +vmi/v +Waiting +n1 +NoFit\n`, late)
	assert.Contains(t, late, `"volcano"`)
}
