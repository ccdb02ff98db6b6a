package differential

import (
	"fmt"
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuberth/gpuberth/internal/testing/promises"
)

const gpu = "nvidia.com/GH100_H100"

// scenario is one small cluster, and the GPU pods that come to it in turn.
// Scenarios share an API server and its namespaces. What keeps them apart is that
// each has its own topology keys and volumes, and that its pods select its nodes.
type scenario struct {
	name     string
	nodes    []*corev1.Node
	storage  []client.Object
	running  []*corev1.Pod
	arrivals []*arrival
	// checker sees what the model sees, and then the pinned pods as the scheduler has left them.
	checker *promises.Checker
}

// arrival is a pod that asks for GPUs.
type arrival struct {
	pod  *corev1.Pod
	gpus int
	vm   bool
	// The binder's answer is one of these. With neither, it was not asked.
	pin, refusal string
}

// generator makes a scenario. Its choices come from few values, so that they often collide.
type generator struct {
	*rand.Rand
	*scenario
	// themes are what this scenario has much of. With a little of everything, few rules would decide anything.
	themes          map[string]bool
	claims, volumes int
	unbound         []*corev1.PersistentVolumeClaim
	bound           []*corev1.PersistentVolumeClaim
}

func generate(seed uint64, index int) *scenario {
	g := generator{
		Rand:     rand.New(rand.NewPCG(seed, uint64(index))),
		scenario: &scenario{name: fmt.Sprint("s", index)},
		themes:   map[string]bool{},
	}
	for range 2 {
		g.themes[g.pick("selectors", "taints", "resources", "ports", "affinity", "anti-affinity", "spread", "spread", "volumes", "volumes")] = true
	}
	for i := range 2 + g.IntN(2) {
		g.nodes = append(g.nodes, g.node(i))
	}
	g.freeVolumes()
	for i := range g.IntN(4) {
		g.running = append(g.running, g.runningPod(i))
	}
	for i := range 1 + g.IntN(3) {
		pod, last := g.arrivingPod(i)
		a := &arrival{pod: pod, gpus: 1 + g.IntN(2), vm: g.chance(70)}
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{gpu: quantity(a.gpus)}
		pod.Spec.Containers[0].Resources.Requests[gpu] = quantity(a.gpus)
		if g.arrivals = append(g.arrivals, a); last {
			break
		}
	}
	return g.scenario
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) has(theme string) bool {
	return g.themes[theme] && g.chance(70) || g.chance(3)
}

// some returns a YAML list of one item, and now and then two.
func (g *generator) some(item func() string) string {
	if g.chance(25) {
		return "[" + item() + ", " + item() + "]"
	}
	return "[" + item() + "]"
}

func (g *generator) anyNode() string { return g.nodes[g.IntN(len(g.nodes))].Name }

// set merges YAML into an object. "own/" is the scenario's prefix for label keys.
func (g *generator) set(into any, format string, args ...any) {
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "own/", g.name+"/")
	if err := yaml.UnmarshalStrict([]byte(text), into); err != nil {
		panic(fmt.Errorf("reading %s: %w", text, err))
	}
}

func quantity(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

func (g *generator) node(i int) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(g.name, "-n", i)}}
	g.set(&node.Labels, "{scenario: %s, own/host: %s, generation: '%d'}", g.name, node.Name, g.IntN(3))
	if g.chance(90) {
		g.set(&node.Labels, "{own/zone: %s, topology.kubernetes.io/zone: %[1]s}", g.pick("a", "a", "b"))
	}
	if g.chance(70) {
		node.Labels["disk"] = g.pick("ssd", "hdd")
	}
	g.set(&node.Status, "{allocatable: {cpu: 16, memory: 32Gi, ephemeral-storage: 8Gi, pods: 110, %s: %s}, conditions: [{type: Ready, status: 'True'}]}",
		gpu, g.pick("0", "2", "4", "4", "8", "8", "8", "8"))
	if g.has("resources") {
		g.set(&node.Status.Allocatable, "{cpu: %s, memory: %s, pods: %s}", g.pick("2", "3", "4500m"), g.pick("3Gi", "4Gi", "8Gi"), g.pick("1", "2", "110", "110"))
	}
	node.Status.Capacity = node.Status.Allocatable
	if g.has("taints") {
		g.set(&node.Spec.Taints, "[{key: %s, value: %s, effect: %s}]",
			g.pick("team", "team", "repair", classTaint), g.pick("red", "blue"), g.pick("NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"))
	}
	// The node controller mirrors these two states in taints.
	if g.chance(4) {
		node.Spec.Unschedulable = true
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	if g.chance(3) {
		node.Status.Conditions[0].Status = corev1.ConditionFalse
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}
