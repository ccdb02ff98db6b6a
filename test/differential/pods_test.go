package differential

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// pod has what running and arriving pods have in common.
func (g *generator) pod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: g.name + "-" + name, Namespace: g.pick("red", "red", "red", "red", "blue")}}
	g.set(&pod.Labels, "{app: %s, release: %s}", g.pick("web", "web", "db"), g.pick("old", "new"))
	g.set(&pod.Spec, "{preemptionPolicy: Never, containers: [%s]}", g.container("main", ""))
	if g.has("resources") || g.has("ports") {
		sidecar := func() string { return g.pick("", "restartPolicy: Always") }
		g.set(&pod.Spec.InitContainers, "[%s, %s]", g.container("first", sidecar()), g.container("second", sidecar()))
	}
	if g.has("resources") {
		g.set(&pod.Spec, "%s", g.pick("overhead: {cpu: 500m}", "overhead: {cpu: 250m, memory: 1Gi}", "{}", "resources: {requests: {cpu: 4500m}}"))
	}
	if g.has("anti-affinity") {
		g.set(&pod.Spec, "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: %s}}", g.some(g.podTerm))
	}
	return pod
}

func (g *generator) container(name, more string) string {
	var ports, scratch string
	if g.has("ports") && g.chance(60) {
		ports = fmt.Sprintf("{containerPort: 80, hostPort: %s, protocol: %s, hostIP: '%s'}",
			g.pick("80", "80", "80", "81"), g.pick("TCP", "TCP", "TCP", "UDP"), g.pick("", "", "0.0.0.0", "192.0.2.1", "192.0.2.2"))
	}
	if g.chance(10) {
		scratch = "ephemeral-storage: 5Gi"
	}
	return fmt.Sprintf("{name: %s, image: none, ports: [%s], resources: {requests: {cpu: %s, memory: %s, %s}}, %s}",
		name, ports, g.pick("0", "500m", "1", "1500m"), g.pick("0", "1Gi", "2Gi"), scratch, more)
}

func (g *generator) runningPod(i int) *corev1.Pod {
	pod := g.pod(fmt.Sprint("r", i))
	pod.Spec.NodeName = g.anyNode()
	if g.chance(20) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{gpu: quantity(2)}
	}
	if g.has("volumes") && g.chance(40) {
		mount(pod, g.boundClaim(pod.Namespace))
	}
	if g.chance(8) {
		pod.DeletionTimestamp = &metav1.Time{}
	} else if g.chance(5) {
		pod.Status.Phase = corev1.PodSucceeded
	}
	return pod
}

// arrivingPod also reports whether no pod may follow it.
func (g *generator) arrivingPod(i int) (pod *corev1.Pod, last bool) {
	pod = g.pod(fmt.Sprint("a", i))
	// The scheduler takes them in the order in which the binder did.
	pod.Spec.Priority = ptr.To(int32(-i))
	pod.Spec.NodeSelector = map[string]string{"scenario": g.name}
	if g.has("selectors") && g.chance(40) {
		g.set(&pod.Spec.NodeSelector, "%s", g.pick("disk: ssd", "own/zone: a", "own/zone: b"))
	}
	if g.has("selectors") {
		g.set(&pod.Spec, "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: %s}}}", g.some(g.nodeTerm))
	}
	if g.has("taints") {
		g.set(&pod.Spec.Tolerations, "%s", g.some(g.toleration))
	}
	if g.has("affinity") {
		g.set(&pod.Spec, "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: %s}}", g.some(g.podTerm))
	}
	if g.has("spread") {
		host, zone := g.spread("own/host"), g.spread("own/zone")
		g.set(&pod.Spec.TopologySpreadConstraints, "[%s]", g.pick(host, zone, zone, host+", "+zone))
	}
	return pod, g.has("volumes") && g.mountClaims(pod)
}

func (g *generator) nodeTerm() string {
	if g.chance(5) {
		return "{}"
	}
	if g.chance(15) {
		return fmt.Sprintf("{matchFields: [{key: metadata.name, operator: %s, values: [%s]}]}", g.pick("In", "NotIn"), g.anyNode())
	}
	return "{matchExpressions: " + g.some(func() string {
		return g.pick("{key: disk, operator: In, values: [ssd]}", "{key: disk, operator: NotIn, values: [ssd]}",
			"{key: disk, operator: Exists}", "{key: disk, operator: DoesNotExist}", "{key: own/zone, operator: In, values: [a, c]}",
			"{key: generation, operator: Gt, values: ['0']}", "{key: generation, operator: Lt, values: ['2']}")
	}) + "}"
}

func (g *generator) toleration() string {
	return fmt.Sprintf("{%s, effect: '%s'}",
		g.pick("key: team, value: red", "key: team, value: blue", "key: team, operator: Exists", "key: repair, operator: Exists", "operator: Exists"),
		g.pick("", "", "NoSchedule", "NoExecute"))
}

// podSelector is the fields of a term or a constraint that choose pods by their labels.
func (g *generator) podSelector() string {
	if g.chance(3) {
		return "labelSelector: null"
	}
	return "labelSelector: " + g.pick("{matchLabels: {app: web}}", "{matchLabels: {app: web}}", "{matchLabels: {app: db}}", "{}",
		"{matchExpressions: [{key: app, operator: Exists}]}", "{matchExpressions: [{key: app, operator: NotIn, values: [db]}]}") +
		g.pick("", "", "", ", matchLabelKeys: [release]")
}

func (g *generator) podTerm() string {
	return fmt.Sprintf("{topologyKey: %s, %s, %s}", g.pick("own/host", "own/zone"), g.podSelector(),
		g.pick("", "", "", "", "namespaces: [blue]", "namespaces: [red, blue]", "namespaceSelector: {}",
			"namespaceSelector: {matchLabels: {team: red}}", "namespaces: [red], namespaceSelector: {matchLabels: {team: blue}}"))
}

func (g *generator) spread(key string) string {
	return fmt.Sprintf("{topologyKey: %s, maxSkew: %s, %s, nodeAffinityPolicy: %s, nodeTaintsPolicy: %s, whenUnsatisfiable: %s}",
		key, g.pick("1", "1", "1", "1", "2"), g.podSelector(), g.pick("null", "Honor", "Ignore"), g.pick("null", "Honor", "Ignore"),
		g.pick("DoNotSchedule", "DoNotSchedule", "DoNotSchedule", "DoNotSchedule, minDomains: 2", "DoNotSchedule, minDomains: 3", "ScheduleAnyway"))
}
