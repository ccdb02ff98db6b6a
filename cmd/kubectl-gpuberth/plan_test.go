package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

const raw = "nvidia.com/GH100_H100"

var (
	rawClass = object("GPUClass", "h100", "spec: {mode: Passthrough, resourceName: "+raw+"}")
	rawNode  = object("Node", "n1", "status: {allocatable: {"+raw+": 4}}")
)

func TestHandWrittenOrders(t *testing.T) {
	play(t, scenario{
		name:  "ties go by namespace and name",
		input: lines{h100, node("n1", 2), device("b/a", 1), device("a/z", 1), machine("a/m", "Always", guest("", one))},
		want:  lines{"a/m-gpu-0 Attached n1", "a/z Bound n1", "b/a Pending NoCapacity", "h100 0/0"},
	}, scenario{
		name: "what has no timestamp is youngest",
		input: lines{h100, node("n1", 2), device("a/a", 1), device("a/x, creationTimestamp: 2999-01-01T00:00:00Z", 1),
			machine("a/z, creationTimestamp: 2020-01-01T00:00:00Z", "Always", guest("", one))},
		want: lines{"a/a Pending NoCapacity", "a/x Bound n1", "a/z-gpu-0 Attached n1", "h100 0/0"},
	}, scenario{
		name: "an old VM that is started now does not jump the queue",
		input: lines{h100, node("n1", 1), device("a/z, creationTimestamp: 2021-01-01T00:00:00Z", 1),
			machine("a/m, creationTimestamp: 2020-01-01T00:00:00Z", "Always", guest("", one), "status: {printableStatus: Stopped}")},
		want: lines{"a/m-gpu-0 Pending NoCapacity", "a/z Bound n1", "h100 0/0"},
	}, scenario{
		name:  "defaults",
		input: lines{h100, object("Node", "n1, namespace: stray", "status: {capacity: {gpuberth.io/h100: 2}}"), object("GPUDevice", "d, labels: {hash: '12e45678'}", "spec: {className: h100}")},
		args:  lines{"-n", "mine"},
		want:  lines{"mine/d Bound n1", "h100 1/1"},
	}, scenario{
		name: "statuses",
		input: lines{h100, node("n1", 8), device("a/bound", 2, "nodeName: n1"), device("a/lost", 4, "phase: Lost, nodeName: gone"),
			device("a/large", 8, "phase: Lost, nodeName: gone, conditions: [{type: Ready, status: 'False'}]")},
		want:   lines{"a/bound Bound n1", "a/large Lost gone NoCapacity", "a/lost Bound n1", "h100 2/2"},
		stderr: lines{"on nodes that are not in the input, so those count as gone: a/large (gone), a/lost (gone)\n"},
	}, scenario{
		name: "a budget reaches through the parent label",
		input: lines{h100, node("n1", 8), object("GPUBudget", "top/b", "spec: {total: 2}"), device("top/d", 1), device("under/d", 2),
			object("Namespace", "under, labels: {gpuberth.io/parent: top}")},
		want: lines{"top/d Bound n1", "under/d Pending OverBudget", "h100 7/7"},
	}, scenario{
		name: "a parent cycle",
		input: lines{h100, node("n1", 8), device("a/d", 1),
			object("Namespace", "a, labels: {gpuberth.io/parent: b}"), object("Namespace", "b, labels: {gpuberth.io/parent: a}")},
		want: lines{"a/d Pending BadTenantTree", "h100 8/8"},
	}, scenario{
		name: "deleted devices stay only while in use",
		input: lines{h100, node("n1", 8), instance("a/v", guest("", "device.gpuberth.io/used"), "phase: Running, nodeName: n1"),
			device("a/used, deletionTimestamp: 2020-01-01T00:00:00Z", 1, "phase: Attached, nodeName: n1, attachedTo: {name: v}"),
			device("a/idle, deletionTimestamp: 2020-01-01T00:00:00Z, deletionGracePeriodSeconds: 0, finalizers: [gpuberth.io/in-use]", 2, "nodeName: n1")},
		want: lines{"a/used Attached n1", "h100 7/7"},
	}, scenario{
		name:   "a look-alike of a kind",
		input:  lines{h100, node("n1", 1), "apiVersion: core/v1\nkind: Node\nmetadata: {name: n2}", object("Nodes", "n3")},
		want:   lines{"h100 1/1"},
		stderr: lines{"(Node n2) is skipped: it is not a Node of v1", `no kind "Nodes" is known in v1`},
	})
}

func TestHandWrittenPods(t *testing.T) {
	play(t, scenario{
		name: "limits count, while terminating too",
		input: lines{rawClass, rawNode, pod("a/p", raw+": 1", "nodeName: n1"), pod("a/q, deletionTimestamp: 2020-01-01T00:00:00Z", raw+": 1", "nodeName: n1"),
			pod("a/r", raw+": 2", "nodeName: n1") + "\nstatus: {phase: Succeeded}"},
		want: lines{"h100 2/2"},
	}, scenario{
		name:   "a pod with no node is gated",
		input:  lines{rawClass, rawNode, device("a/held", 2, "nodeName: n1"), pod("a/large", raw+": 3", ""), pod("a/small", raw+": 1", ""), pod("a/web", "cpu: 1", "")},
		want:   lines{"a/held Bound n1", "h100 1/1"},
		stderr: lines{"waiting: pod/large in a: NoCapacity: "},
	}, scenario{
		name:   "or refused",
		input:  lines{h100, node("n1", 4), pod("a/p", one+": 1", "")},
		want:   lines{"h100 4/4"},
		stderr: lines{"refused: pod/p in a: NotEntitled: "},
	}, scenario{
		name: "a launcher shares its VMI's units",
		input: lines{h100, node("n1", 4), device("a/d", 2, "phase: Attached, nodeName: n1, attachedTo: {name: v}"),
			instance("a/v", guest("", one, one), "phase: Running"), pod("a/launcher"+ownedBy("VirtualMachineInstance", "v"), one+": 2", "nodeName: n1")},
		want: lines{"a/d Attached n1", "h100 2/2"},
	}, scenario{
		name: "a launcher from a cluster without gpuberth is gated",
		input: lines{h100, node("n1", 4), instance("a/v, uid: u", guest("", one), "phase: Scheduling"),
			pod("a/launcher, uid: p"+ownedBy("VirtualMachineInstance", "v, uid: u, controller: true"), one+": 1", "") + "\nstatus: {conditions: [{type: PodScheduled, status: 'False'}]}"},
		want: lines{"a/v-gpu-0 Attached n1", "h100 3/3"},
	}, scenario{
		name: "a gated launcher is its VMI's",
		input: lines{h100, node("n1", 4), node("n2", 4), instance("a/v", guest("", one), "phase: Scheduling"),
			pod("a/launcher"+ownedBy("VirtualMachineInstance", "v"), one+": 1", "nodeSelector: {kubernetes.io/hostname: n2, kubevirt.io/schedulable: 'true'}, schedulingGates: [{name: gpuberth.io/binder}]")},
		want: lines{"a/v-gpu-0 Attached n2", "h100 7/4"},
	}, scenario{
		name: "a launcher outlasts its VMI",
		input: lines{h100, node("n1", 4), device("a/d", 2, "phase: Attached, nodeName: n1, attachedTo: {name: v, uid: u}"),
			pod("a/launcher"+ownedBy("VirtualMachineInstance", "v, uid: u"), one+": 2", "nodeName: n1")},
		want:   lines{"a/d Attached n1", "h100 2/2"},
		stderr: lines{"count as gone: a/v"},
	}, scenario{
		name: "an owner that a tenant has forged in a cluster gains nothing",
		input: lines{rawClass, rawNode, device("a/d", 2, "phase: Attached, nodeName: n1, attachedTo: {name: v, uid: u}"),
			instance(`a/v, uid: u, annotations: {gpuberth.io/references: '[{"device":"d","class":"h100","resourceName":"`+raw+`","count":2}]'}`, guest("", raw, raw), "nodeName: n1"),
			pod("a/forged, uid: p, annotations: {gpuberth.io/node: n1}"+ownedBy("VirtualMachineInstance", "v, uid: u, controller: true"), raw+": 1", "nodeName: n1"),
			device("a/mine, uid: m"+ownedBy("VirtualMachineInstance", "v, uid: u, controller: true"), 1)},
		want: lines{"a/d Attached n1", "a/mine Bound n1", "h100 0/0"},
	}, scenario{
		name: "a final VMI keeps its device until its pod has finished",
		input: lines{h100, node("n1", 4), instance("a/v", guest("", one), "phase: Failed"), instance("a/w", guest("", one), "phase: Failed"),
			device("a/d", 1, "phase: Attached, nodeName: n1, attachedTo: {name: v}"), device("a/e", 1, "phase: Attached, nodeName: n1, attachedTo: {name: w}"),
			pod("a/launcher"+ownedBy("VirtualMachineInstance", "v"), one+": 1", "nodeName: n1")},
		want: lines{"a/d Attached n1", "a/e Bound n1", "h100 2/2"},
	})
}

func TestWhichVMsStart(t *testing.T) {
	spec := guest("", one)
	play(t, scenario{
		name: "run strategies",
		input: lines{h100, node("n1", 8), machine("a/halted", "Halted", spec), machine("a/manual", "Manual", spec), machine("a/once", "Once", spec),
			machine("a/asked", "Manual", spec, "status: {stateChangeRequests: [{action: Start}]}"), machine("a/plain", "Always", guest("")),
			machine("a/rerun", "RerunOnFailure", spec), machine("a/shut-down", "RerunOnFailure", spec, "status: {runStrategy: RerunOnFailure}"),
			machine("a/running", "null", spec, "  running: true"), machine("a/failed", "Always", spec), instance("a/failed", spec, "phase: Failed")},
		want: lines{"a/asked-gpu-0 Attached n1", "a/failed-gpu-0 Attached n1", "a/once-gpu-0 Attached n1", "a/rerun-gpu-0 Attached n1", "a/running-gpu-0 Attached n1", "h100 3/3"},
	}, scenario{
		name: "a running VMI has its devices, and they count",
		input: lines{h100, node("n1", 4), node("n2", 8), object("GPUBudget", "a/b", "spec: {total: 3}"), device("a/a", 1), device("a/named", 2),
			machine("a/v", "Always", guest("", one, "device.gpuberth.io/named")), instance("a/v", guest("", one, "device.gpuberth.io/named"), "phase: Running, nodeName: n2")},
		want: lines{"a/a Pending OverBudget", "a/named Attached n2", "a/v-gpu-0 Attached n2", "h100 9/5"},
	}, scenario{
		name: "a held VM starts on its node, and a stopped one keeps its device",
		input: lines{h100, node("n1", 2), node("n2", 8), machine("a/v", "Always", spec, hold), machine("a/w", "Halted", spec, hold),
			device("a/v-gpu-0"+ownedBy("VirtualMachine", "v"), 1, "nodeName: n2"), device("a/w-gpu-0"+ownedBy("VirtualMachine", "w"), 1, "nodeName: n2")},
		want: lines{"a/v-gpu-0 Attached n2", "a/w-gpu-0 Bound n2", "h100 8/6"},
	}, scenario{
		name:  "a tenant's device is never adopted",
		input: lines{h100, node("n1", 4), device("a/v-gpu-0", 1), machine("a/v", "Always", spec)},
		want:  lines{"a/v-gpu-0 Bound n1", "a/v-gpu-1 Attached n1", "h100 2/2"},
	}, scenario{
		name: "reasons that are on no device",
		input: lines{h100, node("n1", 4), device("a/d", 1), instance("a/bare", guest("", "gpuberth.io/a100"), ""), machine("a/typo", "Always", guest("", "device.gpuberth.io/e")),
			machine("a/first", "Always", guest("", "device.gpuberth.io/d")), machine("a/second", "Always", guest("", "device.gpuberth.io/d")),
			machine("a/third", "Always", guest("nodeSelector: {zone: none}", "device.gpuberth.io/d")), machine("a/loose, annotations: {gpuberth.io/hold: 'true'}", "Halted", spec)},
		want:   lines{"a/d Attached n1 DeviceInUse", "h100 3/3"},
		stderr: lines{"refused: vmi/bare in a: ClassNotFound", "refused: vmi/typo in a: DeviceNotFound", "a/loose: InvalidRequest: the annotation gpuberth.io/hold is on the VM itself"},
	}, scenario{
		name:   "a raw-name VM",
		input:  lines{rawClass, rawNode, device("a/held", 2, "nodeName: n1"), machine("a/fits", "Always", guest("", raw)), machine("a/large", "Always", guest("", raw, raw))},
		want:   lines{"a/held Bound n1", "h100 1/1"},
		stderr: lines{"waiting: vmi/large in a: NoCapacity"},
	}, scenario{
		name: "instance types",
		input: lines{h100, node("n1", 4), machine("a/v", "Always", "{domain: {devices: {}}}", "  instancetype: {name: g2}"), machine("a/w", "Always", "{domain: {devices: {}}}", "  instancetype: {name: g9}"),
			object("VirtualMachineClusterInstancetype", "g2", "spec: {cpu: {guest: 4}, memory: {guest: 8Gi}, gpus: [{name: a, deviceName: "+one+"}, {name: b, deviceName: "+one+"}]}")},
		want:   lines{"a/v-gpu-0 Attached n1", "h100 2/2"},
		stderr: lines{"instance types of these VMs are not in the input, so any GPUs in those are not planned: a/w"},
	})
}

// In each scenario n1 would score best, and the launcher cannot go there.
func TestLauncherMustFit(t *testing.T) {
	sized := func(amounts string) string {
		return object("Node", "n1", "status: {allocatable: {gpuberth.io/h100: 2, "+amounts+"}}")
	}
	fit := func(name, more string, objects ...string) scenario {
		schedulable := ""
		if strings.Contains(documents(objects...), "kubevirt.io/schedulable") {
			schedulable = ", kubevirt.io/schedulable: 'true'" // Once a node has the key, no other is presumed to.
		}
		return scenario{
			name: name, want: lines{"a/v-gpu-0 Attached n2", "h100 9/7"},
			input: append(objects, h100, node("n2, labels: {zone: b"+schedulable+"}", 8), machine("a/v", "Always", guest(more, one), "    metadata: {labels: {app: db}}")),
		}
	}
	const disk = "volumes: [{name: root, dataVolume: {name: root}}]"
	inZoneB := "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}"
	neighbour := pod("a/p, labels: {app: db}", "cpu: 1", "nodeName: n1")
	play(t,
		fit("CPU", "", sized("cpu: 1200m"), neighbour),
		fit("memory with overhead", "", sized("memory: 5400Mi")),
		fit("pods", "", sized("pods: 1"), neighbour),
		fit("selector", "nodeSelector: {zone: b}", node("n1", 2)),
		fit("virt-handler", "", node("n1, labels: {kubevirt.io/schedulable: 'false'}", 2)),
		fit("a kubelet's node lacks what it does not list", "", node("n0, labels: {kubevirt.io/schedulable: 'true'}", 0), object("Node", "n1",
			"status: {allocatable: {gpuberth.io/h100: 2, pods: 110, cpu: 8, memory: 64Gi}, nodeInfo: {kubeletVersion: v1.34.3}, conditions: [{type: Ready, status: 'True'}]}")),
		fit("affinity", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}}", node("n1", 2)),
		fit("anti-affinity", "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}}", node("n1", 2), neighbour),
		fit("spread", "topologySpreadConstraints: [{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: db}}}]", node("n1", 2), neighbour),
		fit("bound volume", disk, node("n1", 2), object("PersistentVolumeClaim", "a/root", "spec: {volumeName: pv}"), object("PersistentVolume", "pv", "spec: {"+inZoneB+"}")),
		fit("local volume", disk, node("n1", 2), object("PersistentVolumeClaim", "a/root", "spec: {storageClassName: local}"),
			object("PersistentVolume", "pv", "spec: {storageClassName: local, "+inZoneB+"}"),
			object("StorageClass", "local", "provisioner: kubernetes.io/no-provisioner", "volumeBindingMode: WaitForFirstConsumer")),
		scenario{
			name:  "what just fits, with a toleration",
			input: lines{h100, sized("cpu: 205m, memory: 5430Mi") + "\nspec: {taints: [{key: k, effect: NoSchedule}]}", machine("a/v", "Always", guest("tolerations: [{key: k}]", one))},
			want:  lines{"a/v-gpu-0 Attached n1", "h100 0/0"},
		}, scenario{
			name:  "nowhere",
			input: lines{h100, sized("memory: 4Gi"), machine("a/v", "Always", guest("", one))},
			want:  lines{"a/v-gpu-0 Pending NoFit", "h100 2/2"},
		}, scenario{
			name:   "a claim that is left out",
			input:  lines{h100, node("n1", 2), machine("a/v", "Always", guest(disk, one))},
			want:   lines{"a/v-gpu-0 Attached n1", "h100 1/1"},
			stderr: lines{"taken to reach every node: a/root"},
		})
}

func TestGraces(t *testing.T) {
	down := func(since string) string {
		return node("n1", 4, "  conditions: [{type: Ready, status: 'False', "+since+"}]")
	}
	atNoon := lines{h100, down("lastTransitionTime: 2999-01-01T12:00:00Z"), node("n2", 2), device("a/d", 2, "nodeName: n1"), device("a/a", 2)}
	short := lines{h100, node("n1", 3), device("a/d", 2, "nodeName: n1"), device("a/e", 2, "nodeName: n1")}
	starting := lines{h100, node("n1", 0), node("n2", 2), device("a/d", 2, "nodeName: n1"), machine("a/v", "Always", guest("", "device.gpuberth.io/d"))}
	play(t,
		scenario{name: "within the grace", input: atNoon, args: lines{"--at", "2999-01-01T12:04:59Z"}, want: lines{"a/a Bound n2", "a/d Bound n1 NodeNotReady", "h100 0/0"}},
		scenario{name: "after it", input: atNoon, args: lines{"--at", "2999-01-01 14:05:00+02:00"}, want: lines{"a/a Pending NoCapacity", "a/d Bound n2", "h100 0/0"}},
		scenario{name: "a longer grace", input: atNoon, args: lines{"--at", "2999-01-01T12:05:00Z", "--loss-grace", "6m"}, want: lines{"a/a Bound n2", "a/d Bound n1 NodeNotReady", "h100 0/0"}},
		scenario{name: "down since nobody knows when", input: lines{h100, down(""), device("a/d", 2, "nodeName: n1")}, want: lines{"a/d Lost n1 NoCapacity", "h100 0/0"}},
		scenario{name: "a dip", input: short, args: lines{"--at", "+4m59s"}, want: lines{"a/d Bound n1 TooFewUnits", "a/e Bound n1 TooFewUnits", "h100 0/0"}},
		scenario{name: "a loss", input: short, args: lines{"--at", "+5m"}, want: lines{"a/d Bound n1", "a/e Lost n1 NoCapacity", "h100 0/0"}},
		scenario{name: "a VM waits for its node", input: starting, want: lines{"a/d Bound n1 NodeUnavailable", "h100 2/2"}},
		scenario{name: "and then moves", input: starting, args: lines{"--at", "1m"}, want: lines{"a/d Attached n2", "h100 0/0"}},
	)
}

func TestDrain(t *testing.T) {
	running := func(name string, fields ...string) string {
		return documents(machine("a/"+name, "Always", guest("", one), fields...), instance("a/"+name, guest("", one), "phase: Running, nodeName: n1"))
	}
	drain := lines{"--drain", "n1"}
	play(t, scenario{
		name: "VMs and idle devices move",
		input: lines{h100, node("n1", 4), node("n2", 8), running("v"), running("w", hold), device("a/idle", 1, "nodeName: n1"),
			instance("a/bare", guest("", one), "nodeName: n1"), instance("a/other", guest("", one), "nodeName: n2")},
		args:   drain,
		want:   lines{"a/idle Bound n2", "a/other-gpu-0 Attached n2", "a/v-gpu-0 Attached n2", "a/w-gpu-0 Attached n2", "h100 4/4", "evict a/bare", "evict a/v", "evict a/w"},
		stderr: lines{"no VM in the input that would start them again: a/bare"},
	}, scenario{
		name:  "no room",
		input: lines{h100, node("n1", 4), running("v")},
		args:  drain,
		want:  lines{"a/v-gpu-0 Pending NoCapacity", "h100 0/0", "evict a/v"},
	}, scenario{
		name:  "a class that stays",
		input: lines{object("GPUClass", "h100", "spec: {mode: Passthrough, onCordon: Stay}"), node("n1", 4), node("n2", 4), running("v", hold)},
		args:  drain,
		want:  lines{"a/v-gpu-0 Bound n1 NodeUnavailable", "h100 4/4", "evict a/v"},
	})
}

func TestPartialInputIsNotSilent(t *testing.T) {
	const (
		stored   = ", uid: d, resourceVersion: '7', labels: {gpuberth.io/template: 'true'}"
		attached = "phase: Attached, nodeName: n1, attachedTo: {name: v, uid: u}"
		written  = "conditions: [{type: Ready, status: 'True'}]"
		byVMI    = ", ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, name: v, uid: u, controller: true}]"
		byVM     = ", ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, name: w, uid: m, controller: true}]"
	)
	inUse := device("a/v-gpu-0"+stored+byVMI, 1, attached, written)
	play(t, scenario{
		name:   "a dump of devices and nodes",
		input:  lines{h100, node("n1", 4), inUse, device("a/w-gpu-0"+stored+byVM, 2, "phase: Bound, nodeName: n1")},
		want:   lines{"a/v-gpu-0 Attached n1", "a/w-gpu-0 Bound n1", "h100 1/1"},
		stderr: lines{"has no Pod", "taken to exist: a/v", "holding their devices: a/w"},
	}, scenario{
		name:   "a VMI that waits",
		input:  lines{h100, node("n1", 1), device("a/v-gpu-0"+stored+byVMI, 2, "phase: Pending", written)},
		want:   lines{"a/v-gpu-0 Pending NoCapacity", "h100 1/1"},
		stderr: lines{"taken to exist: a/v"},
	}, scenario{
		name:   "with the VMs",
		input:  lines{h100, node("n1", 4), inUse, machine("a/v", "Always", guest("", one), "status: {created: true, printableStatus: Running}")},
		want:   lines{"a/v-gpu-0 Attached n1", "h100 3/3"},
		stderr: lines{"taken to exist: a/v"},
	}, scenario{
		name:   "a VM that says it has stopped",
		input:  lines{h100, node("n1", 4), inUse, machine("a/v", "Halted", guest("", one), "status: {printableStatus: Stopped}")},
		want:   lines{"h100 4/4"},
		stderr: lines{"count as gone: a/v"},
	}, scenario{
		name:   "other VMIs are there",
		input:  lines{h100, node("n1", 4), inUse, instance("a/other", guest(""), "nodeName: n1")},
		want:   lines{"h100 4/4"},
		stderr: lines{"count as gone: a/v"},
	}, scenario{
		name:   "attached by name alone",
		input:  lines{h100, node("n1", 4), device("a/d", 1, "phase: Attached, nodeName: n1, attachedTo: {name: v}"), device("a/e", 1, "phase: Attached, nodeName: n1")},
		want:   lines{"a/d Attached n1", "a/e Bound n1", "h100 2/2"},
		stderr: lines{"taken to exist: a/v", "count as idle: a/e"},
	}, scenario{
		name:   "a forgotten prefix",
		input:  lines{h100, node("n1", 4), object("GPUBudget", "tenant-a/b", "spec: {total: 0}", "status: {used: {total: 0}}"), device("tenant-a-dev/d", 1)},
		want:   lines{"tenant-a-dev/d Bound n1", "h100 3/3"},
		stderr: lines{"the budget of tenant-a does not reach tenant-a-dev"},
	}, scenario{
		name:   "no nodes and no classes",
		input:  lines{device("a/d", 1)},
		want:   lines{"a/d Pending ClassNotFound"},
		stderr: lines{"has no GPUClass", "has no Node"},
	})
}

// The launcher is one that a real KubeVirt made, in a cluster without gpuberth.
func TestKubeVirtsOwnObjects(t *testing.T) {
	var objects []string
	for _, name := range []string{"vm", "vmi", "launcher-pod"} {
		text, err := os.ReadFile("../../../shared/kubevirt/" + name + ".yaml")
		if err != nil {
			t.Skip("needs objects from a real KubeVirt: ", err)
		}
		objects = append(objects, string(text))
	}
	// The launcher asks for 205m and 5396Mi + 35M, and so must the one that the plan makes.
	nodes := lines{h100,
		object("Node", "n1", "status: {allocatable: {gpuberth.io/h100: 2, memory: 5693116095}}"),
		object("Node", "n2", "status: {allocatable: {gpuberth.io/h100: 2, cpu: 204m}}"),
		object("Node", "n3", "status: {allocatable: {gpuberth.io/h100: 2, cpu: 205m, memory: 5693116096}}"),
	}
	want := lines{"default/train-gpu-0 Attached n3", "h100 4/2"}
	play(t,
		scenario{name: "all three", input: slices.Concat(nodes, objects), want: want},
		scenario{name: "no pod", input: slices.Concat(nodes, objects[:2]), want: want, stderr: lines{"has no Pod"}},
		scenario{name: "the VM alone", input: slices.Concat(nodes, objects[:1]), want: want, stderr: lines{"has no Pod"}})
}
