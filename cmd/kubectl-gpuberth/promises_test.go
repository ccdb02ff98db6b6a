package main

import (
	"fmt"
	"testing"
)

func TestAHoldCanBeUsed(t *testing.T) {
	const icelake = "cpu-model.node.kubevirt.io/Icelake"
	sized := func(name, labels string) string {
		return object("Node", name+", labels: {"+labels+"}", "status: {allocatable: {gpuberth.io/h100: 8, cpu: 64}}")
	}
	asking := func(domain string, deviceName string) string {
		return fmt.Sprintf("{domain: {%s, devices: {gpus: [{name: g, deviceName: %s}]}}}", domain, deviceName)
	}
	cpus := func(count int) string { return fmt.Sprintf("resources: {requests: {cpu: %d}}", count) }
	const held = "device.gpuberth.io/held"
	play(t, scenario{
		name: "a short node keeps its other cards for it", args: lines{"--at", "+6m"},
		input: lines{h100, node("n1", 7), device("a/held", 8, "nodeName: n1"), device("b/order", 6)},
		want:  lines{"a/held Lost n1 NoCapacity", "b/order Pending NoCapacity", "h100 0/0"},
	}, scenario{
		name:  "so it does a card that has come back",
		input: lines{h100, node("n1", 1), device("a/held", 4, "nodeName: n1", "phase: Lost"), machine("b/vm", "Always", guest("", one))},
		want:  lines{"a/held Lost n1 NoCapacity", "b/vm-gpu-0 Pending NoCapacity", "h100 0/0"},
	}, scenario{
		name: "it keeps its VM's CPU",
		input: lines{h100, sized("n1", ""), device("a/held", 4, "nodeName: n1"), machine("a/vm", "Halted", asking(cpus(16), held)),
			machine("b/large", "Always", asking(cpus(56), one)), machine("b/small", "Always", asking(cpus(40), one))},
		want: lines{"a/held Bound n1", "b/large-gpu-0 Pending NoFit", "b/small-gpu-0 Attached n1", "h100 3/3"},
	}, scenario{
		name: "but only its share",
		input: lines{h100, sized("n1", ""), device("a/held", 1, "nodeName: n1"), machine("a/vm", "Halted", asking(cpus(60), held)),
			machine("b/vm", "Always", asking(cpus(50), one))},
		want: lines{"a/held Bound n1 NoFit", "b/vm-gpu-0 Attached n1", "h100 6/6"},
	}, scenario{
		name: "it stays with its VM's CPU model", args: lines{"--drain", "n1"},
		input: lines{h100, sized("n1", icelake+`: "true"`), sized("n2", ""), device("a/held", 4, "nodeName: n1"),
			machine("a/vm", "Halted", asking("cpu: {model: Icelake}", held))},
		want: lines{"a/held Bound n1 NodeCordoned", "h100 8/8"},
	})
}

func TestNoWayLeadsRoundABudget(t *testing.T) {
	large := lines{h100, object("GPUBudget", "tenant-a/b", "spec: {total: 8}")}
	for i := range 4 {
		large = append(large, node(fmt.Sprint("n", i), 8),
			instance(fmt.Sprint("other/vm", i), guest("", one), fmt.Sprintf("phase: Running, nodeName: n%d", i)),
			device(fmt.Sprintf("tenant-a-%d/large, creationTimestamp: '2020-01-01T00:00:00Z'", i), 8))
	}
	borrower := instance(`a/borrower, annotations: {gpuberth.io/preemptible: "true"}`, guest("", one, one), "phase: Running, nodeName: n1")
	play(t, scenario{
		name: "earmarks", args: lines{"--tenant-prefix", "tenant-"},
		input: append(large, device("tenant-z/small", 1)),
		want: lines{
			"other/vm0-gpu-0 Attached n0", "other/vm1-gpu-0 Attached n1", "other/vm2-gpu-0 Attached n2", "other/vm3-gpu-0 Attached n3",
			"tenant-a-0/large Pending NoCapacity", "tenant-a-1/large Pending NoCapacity", "tenant-a-2/large Pending NoCapacity",
			"tenant-a-3/large Pending NoCapacity", "tenant-z/small Bound n1", "h100 20/7",
		},
	}, scenario{
		name: "a raw name",
		input: lines{
			object("GPUClass", "h100", "spec: {mode: Passthrough, resourceName: nvidia.com/H100}"),
			object("Node", "n1", "status: {allocatable: {nvidia.com/H100: 2}}"), object("GPUBudget", "b/b", "spec: {total: 0}"),
			borrower, pod("b/raw", "nvidia.com/H100: 2", ""),
		},
		want: lines{"a/borrower-gpu-0 Attached n1", "h100 2/2"}, stderr: lines{"waiting: pod/raw in b: OverBudget"},
	}, scenario{
		name:  "a loan that has ended",
		input: lines{h100, node("n1", 8), object("GPUBudget", "a/b", "spec: {total: 2}"), device("a/held", 2, "nodeName: n1"), borrower},
		want:  lines{"a/held Bound n1", "h100 6/6", "evict a/borrower"},
	})
}
