package cli

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// binderDeployment returns the chart's, with no replicas: the rig runs the binder itself.
func (r *test) binderDeployment(values ...string) client.Object {
	deployment := r.workload("Deployment", values...).(*unstructured.Unstructured)
	r.Must(unstructured.SetNestedField(deployment.Object, int64(0), "spec", "replicas"))
	return deployment
}

func TestClassesAndBudget(t *testing.T) {
	r := use(t)
	for _, name := range []string{"l40s-24q", "t4-4q"} {
		r.editClass(name, func(spec *v1alpha1.GPUClassSpec) { spec.Access = v1alpha1.AccessGranted })
	}
	r.Create(
		rig.Budget(acme, v1alpha1.GPUBudgetSpec{Total: new(int32(8)), Memory: new(resource.MustParse("800Gi")), Grants: []string{"*"}}),
		rig.Budget(dev, v1alpha1.GPUBudgetSpec{Classes: map[string]int32{"h100": 6}, Grants: []string{"t4-4q"}}),
		rig.Device(dev, "train", "h100", 2), rig.Device("tenant-acme-web", "render", "h100", 3), rig.Device(rival, "secret", "h100", 6))
	tenant := r.as("edit", dev)
	tenant.shows("classes", `
CLASS     MODE         MEMORY  FREE  LARGEST-ORDER  BUDGET-LEFT  GRANT    REASON       DESCRIPTION
h100      Passthrough  80Gi    5     3              3            -        -            NVIDIA H100 80 GB
l40s-24q  VGPU         24Gi    4     0              0            missing  NotEntitled  NVIDIA L40S vGPU 24 GB
t4-4q     VGPU         4Gi     8     1              3            granted  -            NVIDIA T4 vGPU 4 GB
  l40s-24q: class l40s-24q needs a grant, and no GPUBudget in namespace tenant-acme-dev has it; an operator must add it to grants there
`)
	assert.Contains(t, r.operator.ok("classes"), "h100      Passthrough  80Gi    5     3              unlimited")
	assert.Contains(t, r.operator.run("classes", "-n", "tenant-typo").stderr, `namespaces "tenant-typo" not found`)
	viewed := r.as("view", dev).sees("classes", "t4-4q     VGPU         4Gi     8     1              ?            ?", "takes the right to create GPUDevices")
	assert.Zero(t, viewed.code)

	var listed struct{ Classes []map[string]any }
	tenant.decode(&listed, "classes")
	assert.Equal(t, map[string]any{
		"name": "h100", "displayName": "NVIDIA H100 80 GB", "deviceName": "gpuberth.io/h100", "mode": "Passthrough", "memory": "80Gi",
		"free": 5.0, "maxFreePerNode": 3.0, "largestOrder": 3.0, "budget": "Limited", "remainingBudget": 3.0, "grant": "NotNeeded",
	}, listed.Classes[0])

	tenant.shows("budget", `
TENANT           LIMIT           USE
tenant-acme-dev  classes.h100    ███████░░░░░░░░░░░░░  2 of 6
                 grants          t4-4q
                 here and above  leave room for 3 of h100, or 0 of l40s-24q, or 3 of t4-4q
`)
	assert.NotRegexp(t, "rival|web", tenant.ok("budget", "-A", "-o", "json"))

	const tree = `
TENANT                 LIMIT         USE
tenant-root            none here     11 units
├─ tenant-acme         total         █████████████░░░░░░░  5 of 8
│  │                   memory        ██████████░░░░░░░░░░  400Gi of 800Gi
│  │                   grants        *
│  ├─ tenant-acme-dev  classes.h100  ███████░░░░░░░░░░░░░  2 of 6
│  │                   grants        t4-4q
│  └─ tenant-acme-web  none here     3 units
└─ tenant-rival        none here     6 units
`
	r.operator.sees("budget", "if the binder has a --tenant-prefix, give it here too")
	r.operator.shows("budget --tenant-prefix tenant-", tree)
	r.temporarily(r.binderDeployment("binder.tenantPrefix=tenant-"))
	r.operator.shows("budget", tree)
	assert.NotContains(t, r.operator.ok("budget", "--tenant-prefix="), "tenant-root")
	assert.NotRegexp(t, "rival|web", r.operator.ok("budget", "-n", dev))

	// A plan learns the prefix too. Without it, this VM would be within every budget.
	r.Create(rig.VM(dev, "greedy", rig.Class("h100", 4)))
	r.DeviceSays(dev, "greedy-gpu-0", "OverBudget")
	assert.Contains(t, r.operator.ok("plan"), "OverBudget")
	assert.NotContains(t, r.operator.ok("plan", "--tenant-prefix="), "OverBudget")
}

func TestNodesAndCordon(t *testing.T) {
	r := use(t)
	trainer, holder := rig.VM(acme, "trainer", rig.Class("h100", 2)), rig.VM(acme, "notebook", rig.Class("h100", 2), rig.Hold())
	r.Create(trainer)
	require.ElementsMatch(t, []string{"0000:11:00.0", "0000:29:00.0"}, rig.Addresses(r.Running(trainer)))
	r.Create(holder)
	r.Running(holder)
	r.StopVM(holder)
	r.EditNode("gpu-2", func(node *corev1.Node) { node.Spec.Unschedulable = true })
	host := r.Node("gpu-1").Host
	host.Unbind("0000:b9:00.0")
	t.Cleanup(func() { host.Bind("0000:b9:00.0", "vfio-pci") })

	assert.Equal(t, "0000:a1:00.0 on gpu-1 cordoned\n", r.operator.ok("cordon", "gpu-1", "A1:00.0"))
	assert.Equal(t, "0000:a1:00.0 on gpu-1 already cordoned\n", r.operator.ok("cordon", "node/GPU-1", "00000000:A1:00.0"))
	r.operator.ok("cordon", "gpu-3", "41:00")
	r.operator.shows("nodes", `
gpu-1
  h100  [#][#][H][H][ ][ ][C][X]  2 in use, 2 held, 2 free, 1 cordoned, 1 faulty
    [#] 0000:11:00.0  tenant-acme vm/trainer
    [#] 0000:29:00.0  tenant-acme vm/trainer
    [H] any 2         tenant-acme gpudevice/notebook-gpu-0, for vm/notebook
    [C] 0000:a1:00.0  cordoned
    [X] 0000:b9:00.0  NoDriver: has no driver; bind it to VFIO: driverctl set-override 0000:b9:00.0 vfio-pci

gpu-2  Cordoned
  h100  [-][-][-][-][-][-][-][-]  8 unavailable
    the node is Cordoned

gpu-3
  NVML is closed while 0000:41:00.0 is cordoned, so the faults of 0000:c1:00.0 are not being followed; uncordon that card when its repair is done, or take it off the driver nvidia
  l40s-24q  [ ][ ][C][C]  2 free, 2 cordoned
    [C] 0000:41:00.4  cordoned
    [C] 0000:41:00.5  cordoned

gpu-4
  t4-4q  [ ][ ][ ][ ][ ][ ][ ][ ]  8 free

Boxes are sorted by state. A hold is a count: any idle unit may be the one that its VM gets.
`)
	r.operator.sees("nodes gpu-3 -o wide", "0000:c1:00.4  L40S-24Q; idle", "HostsVGPUs")
	assert.Contains(t, r.operator.run("nodes", "gpu-9").stderr, `there is no node "gpu-9"; the nodes are cpu-1, gpu-1`)
	assert.Contains(t, r.as("edit", acme).run("nodes").stderr, "as an operator can")

	assert.Contains(t, r.operator.run("uncordon", "gpu-3", "0000:41:00.4").stderr, "stays out of service, since 0000:41:00.0 is still cordoned")
	assert.Contains(t, r.operator.run("cordon", "gpu-1", "11:00.0").stderr, "runs on until it is stopped")
	unknown := r.operator.run("cordon", "gpu-3", "42:00.0")
	assert.Equal(t, 1, unknown.code)
	assert.Contains(t, unknown.stderr, "node gpu-3 has no card or unit \"42:00.0\"; it has:\n  0000:41:00.0\n  0000:41:00.4\n")

	// Operators who work at once undo nothing of each other's.
	ids := []string{"0000:11:00.0", "0000:29:00.0", "0000:41:00.0", "0000:59:00.0"}
	var operators sync.WaitGroup
	for _, id := range ids {
		operators.Go(func() { assert.Zero(t, r.operator.run("cordon", "gpu-2", id).code) })
	}
	operators.Wait()
	assert.Equal(t, "0000:11:00.0 on gpu-2 uncordoned\n", r.operator.ok("uncordon", "gpu-2", "11:00.0"))
	inventory := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: "gpu-2"}}
	r.Get(inventory)
	assert.ElementsMatch(t, ids[1:], inventory.Spec.Cordoned)
}

func TestKubectlCompletesNames(t *testing.T) {
	r := use(t)
	r.Create(stopped(rig.VM(acme, "trainer")), stopped(rig.VM(acme, "web")), stopped(rig.VM(rival, "secret")), rig.Device(acme, "train", "h100", 1))
	r.operator.ok("cordon", "gpu-3", "0000:41:00.4")
	programs, err := plugins()
	r.Must(err)
	dir := t.TempDir()
	r.Must(os.Symlink(filepath.Join(programs, "kubectl-gpuberth"), filepath.Join(dir, "kubectl_complete-gpuberth")))
	complete := func(u user, line string) string {
		return u.kubectl("", dir, append([]string{"__complete", "gpuberth"}, strings.Split(line, " ")...)...).stdout
	}
	tenant := r.as("edit", acme)
	assert.Equal(t, "vm/trainer\nvm/web\n:4\n", complete(tenant, "why vm/"))
	assert.Equal(t, "train\n:4\n", complete(tenant, "why gpudevices t"))
	assert.Equal(t, ":4\n", complete(tenant, "cordon "))
	assert.Equal(t, "vm/secret\n:4\n", complete(r.operator, "why -n tenant-rival vm/"))
	assert.Equal(t, "gpu-1\ngpu-2\ngpu-3\ngpu-4\n:4\n", complete(r.operator, "cordon "))
	assert.Equal(t, "0000:41:00.0\n0000:41:00.5\n0000:41:00.6\n:4\n", complete(r.operator, "cordon gpu-3 0000:41"))
	assert.Equal(t, "0000:41:00.4\n:4\n", complete(r.operator, "uncordon gpu-3 "))
}

func TestTerminalEscapesPrintAsText(t *testing.T) {
	r := use(t)
	const hostile = "evil\x1b]0;title\x07\x1b[2J\r\n\u009b31m\u202e\x7f"
	r.editClass("h100", func(spec *v1alpha1.GPUClassSpec) { spec.DisplayName = hostile })
	waiter := rig.VM(acme, "waiter", rig.Class("h100", 9))
	r.Create(waiter, rig.VM(acme, "named", rig.Class(hostile, 1)), rig.Budget(acme, v1alpha1.GPUBudgetSpec{}))
	pod := r.Launcher(waiter)
	r.temporarily(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: acme, Name: "hostile"}, InvolvedObject: corev1.ObjectReference{Namespace: acme, UID: waiter.UID},
		Source: corev1.EventSource{Component: rig.BinderName}, Type: corev1.EventTypeWarning, Reason: "WriteFailed", Message: hostile, LastTimestamp: pod.CreationTimestamp,
	})

	// The rig starts this agent again, and that puts the inventory right.
	r.Node("gpu-3").Agent.Kill()
	inventory := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: "gpu-3"}}
	r.Get(inventory)
	inventory.Status.Units = []v1alpha1.Unit{
		{ID: hostile, Type: v1alpha1.UnitPassthrough, Class: hostile, Reason: hostile, Message: hostile, UsedBy: &v1alpha1.PodReference{Namespace: hostile, Pod: hostile}},
		{ID: "0000:01:00.0", Type: v1alpha1.UnitMDev, PCIID: "10de:0001", Model: hostile, Profile: hostile, Healthy: true},
	}
	r.Must(r.Client.Status().Update(t.Context(), inventory))

	r.operator.sees("why vm/waiter -n "+acme, `note: WriteFailed: evil\x1b]0;title\a\x1b[2J\r\n\u009b31m\u202e\x7f`)
	for _, args := range [][]string{
		{"classes"}, {"why", "vm/waiter"}, {"why", "vm/named"}, {"why", hostile}, {"nodes"}, {"nodes", hostile}, {"doctor"}, {"suggest"},
		{"cordon", "gpu-3", "none"}, {"plan", "--drain", hostile},
		{"budget", "--as", "evil\u009b31m\u202e"}, // A header cannot carry the others.
	} {
		for _, format := range [][]string{nil, {"-o", "json"}, {"-o", "yaml"}} {
			got := r.operator.run(append(append(args, "-n", acme), format...)...)
			all := got.stdout + got.stderr
			assert.Contains(t, all, "evil", "%q %q", args, format)
			assert.False(t, strings.ContainsFunc(all, func(c rune) bool { return c != '\n' && !unicode.IsPrint(c) }), "%q %q printed %q", args, format, all)
		}
	}
}
