package main

import "testing"

func runningOnN1(name, strategy, more string, deviceNames ...string) string {
	spec := guest(more, deviceNames...)
	return documents(machine("a/"+name, strategy, spec), instance("a/"+name, spec, "phase: Running, nodeName: n1"))
}

func TestADrainFollowsTheStrategies(t *testing.T) {
	cluster, drain := documents(h100, node("n1", 8), node("n2", 8)), lines{"--drain", "n1"}
	migrating := object("KubeVirt", "kubevirt/kubevirt", "spec: {configuration: {evictionStrategy: LiveMigrate}}")
	play(t, scenario{
		name: "only Always starts again", args: drain,
		input: lines{cluster, runningOnN1("always", "Always", "", one), runningOnN1("once", "Once", "", one),
			runningOnN1("rerun", "RerunOnFailure", "", one), runningOnN1("manual", "Manual", "", one)},
		want:   lines{"a/always-gpu-0 Attached n2", "h100 7/7", "evict a/always", "evict a/manual", "evict a/once", "evict a/rerun"},
		stderr: lines{"only runStrategy Always starts again after a drain: a/manual (Manual), a/once (Once), a/rerun (RerunOnFailure)"},
	}, scenario{
		name: "the VM's eviction strategy", args: drain,
		input: lines{cluster, runningOnN1("live", "Always", "evictionStrategy: LiveMigrate", one),
			runningOnN1("external", "Always", "evictionStrategy: External", one), runningOnN1("if", "Always", "evictionStrategy: LiveMigrateIfPossible", one)},
		want: lines{"a/external-gpu-0 Attached n1 NodeCordoned", "a/if-gpu-0 Attached n2", "a/live-gpu-0 Attached n1 NodeCordoned", "h100 7/7",
			"evict a/if", "block a/external", "block a/live"},
		stderr: lines{"these VMIs block the drain until someone stops them: a/external, a/live"},
	}, scenario{
		name: "else the cluster's", args: drain,
		input: lines{cluster, migrating, runningOnN1("default", "Always", "", one),
			runningOnN1("none", "Always", "evictionStrategy: None", one), runningOnN1("web", "Always", "")},
		want:   lines{"a/default-gpu-0 Attached n1 NodeCordoned", "a/none-gpu-0 Attached n2", "h100 7/7", "evict a/none", "block a/default"},
		stderr: lines{"block the drain until someone stops them: a/default", "KubeVirt migrates these VMIs, which have no class's GPUs, if kube-scheduler finds them room: a/web"},
	}, scenario{
		name: "a migration needs another node", args: drain,
		input: lines{cluster, migrating, runningOnN1("tied", "Always", "nodeSelector: {kubernetes.io/hostname: n1}")},
		want:  lines{"h100 8/8", "block a/tied"}, stderr: lines{"block the drain until someone stops them: a/tied"},
	}, scenario{
		name: "a halted VM stays down", args: drain,
		input: lines{cluster, runningOnN1("v", "Halted", "", one)},
		want:  lines{"h100 8/8", "evict a/v"}, stderr: lines{"after a drain: a/v (Halted)"},
	}, scenario{
		name: "a hand-written VMI has its VM's strategy", args: drain,
		input: lines{cluster, machine("a/v", "Always", guest("evictionStrategy: LiveMigrate", one)), instance("a/v", guest("", one), "nodeName: n1")},
		want:  lines{"a/v-gpu-0 Attached n1 NodeCordoned", "h100 8/8", "block a/v"}, stderr: lines{"block the drain"},
	})
}

func TestAReclaimAlsoStartsOnceAgain(t *testing.T) {
	borrower := func(name, strategy string) string {
		const preemptible = `annotations: {gpuberth.io/preemptible: "true"}`
		return documents(machine("a/"+name, strategy, guest("", one), "    metadata: {"+preemptible+"}"),
			instance("a/"+name+", "+preemptible, guest("", one), "phase: Running, nodeName: n1"))
	}
	play(t, scenario{
		input:  lines{h100, node("n1", 2), borrower("once", "Once"), borrower("rerun", "RerunOnFailure"), machine("a/owner", "Always", guest("", one, one))},
		want:   lines{"a/once-gpu-1 Pending NoCapacity", "a/owner-gpu-0 Attached n1", "h100 0/0", "evict a/once", "evict a/rerun"},
		stderr: lines{"only runStrategy Always and Once start again after the binder has stopped them: a/rerun (RerunOnFailure)"},
	})
}

func TestKubeVirtsLabelsArePresumedOnlyIfNoNodeHasThem(t *testing.T) {
	nested := machine("a/v", "Always", `{domain: {cpu: {features: [{name: svm, policy: require}]}, devices: {gpus: [{name: a, deviceName: `+one+`}]}}}`)
	const label = "cpu-feature.node.kubevirt.io/svm: 'true'"
	epyc := node("epyc, labels: {"+label+"}", 4)
	held := documents(machine("a/v", "Halted", guest("nodeSelector: {"+label+"}", one), hold), node("old", 1),
		device("a/v-gpu-0"+ownedBy("VirtualMachine", "v"), 1, "nodeName: old"))
	play(t,
		scenario{name: "one node has it", input: lines{h100, epyc, node("xeon", 2), nested}, want: lines{"a/v-gpu-0 Attached epyc", "h100 5/3"}},
		scenario{name: "none has", input: lines{h100, node("epyc", 4), node("xeon", 2), nested}, want: lines{"a/v-gpu-0 Attached xeon", "h100 5/4"}},
		scenario{
			name: "none has, and another VM forbids it", want: lines{"a/v-gpu-0 Attached xeon", "a/w-gpu-0 Attached xeon", "h100 0/0"},
			input: lines{h100, node("xeon", 2), nested,
				machine("a/w", "Always", `{domain: {cpu: {features: [{name: svm, policy: forbid}]}, devices: {gpus: [{name: a, deviceName: `+one+`}]}}}`)},
		},
		scenario{name: "a hold, and one node has it", input: lines{h100, epyc, node("xeon", 2), held}, args: lines{"--drain", "old"}, want: lines{"a/v-gpu-0 Bound epyc", "h100 5/3"}},
		scenario{name: "a hold, and none has", input: lines{h100, node("xeon", 2), held}, args: lines{"--drain", "old"}, want: lines{"a/v-gpu-0 Bound xeon", "h100 1/1"}},
	)
}

func TestInstanceTypesAsKubeVirtAppliesThem(t *testing.T) {
	typeSpec := func(more string) string {
		return "{cpu: {guest: 4}, memory: {guest: 16Gi}, gpus: [{name: a, deviceName: " + one + "}], " + more + "}"
	}
	large := object("VirtualMachineClusterInstancetype", "large", "spec: "+typeSpec(""))
	typed := func(spec string, fields ...string) string {
		return machine("a/v", "Always", spec, append([]string{"  instancetype: {name: large}"}, fields...)...)
	}
	const bare, stored = "{domain: {devices: {}}}", "status: {instancetypeRef: {name: large, controllerRevisionRef: {name: kept}}}"
	cluster := documents(h100, node("n1", 2), node("n2, labels: {zone: b}", 8))
	play(t, scenario{
		name:   "GPUs in both are refused",
		input:  lines{cluster, large, typed("{domain: {devices: {gpus: [{name: mine, deviceName: " + one + "}]}}}")},
		want:   lines{"h100 10/8"},
		stderr: lines{"refused: vmi/v in a: InvalidRequest: KubeVirt refuses a VM that sets spec.template.spec.domain.devices.gpus when its instance type large does too"},
	}, scenario{
		name:  "the stored revision counts, with its selector",
		input: lines{cluster, large, typed(bare, stored), object("ControllerRevision", "a/kept", "revision: 0", "data: {spec: "+typeSpec("nodeSelector: {zone: b}")+"}")},
		want:  lines{"a/v-gpu-0 Attached n2", "h100 9/7"},
	}, scenario{
		name:   "without it, today's type does",
		input:  lines{cluster, large, typed(bare, stored)},
		want:   lines{"a/v-gpu-0 Attached n1", "h100 9/8"},
		stderr: lines{"so today's are taken: a/v"},
	})
}

func TestAPersistentTPMTiesAVMToItsClaim(t *testing.T) {
	play(t, scenario{
		input: lines{h100, node("n1", 2), node("n2, labels: {zone: b}", 8),
			machine("a/v", "Always", "{domain: {devices: {tpm: {persistent: true}, gpus: [{name: a, deviceName: "+one+"}]}}}"),
			object("PersistentVolumeClaim", "a/state-x, labels: {persistent-state-for: v}", "spec: {volumeName: pv}"),
			object("PersistentVolume", "pv", "spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}}")},
		want: lines{"a/v-gpu-0 Attached n2", "h100 9/7"},
	})
}
