package fit

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

func TestStrictFit(t *testing.T) {
	type r = Resources
	for _, c := range []struct {
		has, request r
		fits         bool
	}{
		{r{}, r{}, true},
		{r{}, r{"a": 1}, false},
		{r{"other": 5}, r{"a": 1}, false},
		{r{"a": 5}, r{"a": 1}, true},
		{r{"a": -10}, r{"a": 0, "b": -10}, true},
		{r{"a": -5}, r{"a": 0, "b": 10}, false},
		{r{"a": 10, "b": 10}, r{"a": 1, "b": 1}, true},
		{r{"a": 10, "b": 10}, r{"a": 5}, true},
		{r{"a": 10, "b": 10}, r{"a": 11, "b": 11}, false},
		{r{"a": 10, "b": 10}, r{"c": 1}, false},
		{r{"a": 10, "b": 10}, r{"a": 1, "b": 1, "c": 1}, false},
	} {
		_, lacks := Lacks(c.has, nil, c.request)
		assert.Equal(t, c.fits, !lacks, "%v in %v", c.request, c.has)
	}
}

func parse[T any](text string) *T {
	obj := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), obj); err != nil {
		panic(err)
	}
	return obj
}

// threeNodes has a1 and a2 in zone a, and b1 in zone b. Each has 4 CPUs and room for 3 pods.
func threeNodes() *Cluster {
	c := NewCluster()
	for _, name := range []string{"a1", "a2", "b1"} {
		c.SetNode(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"host": name, corev1.LabelTopologyZone: name[:1]}},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4"), "pods": resource.MustParse("3")}},
		})
	}
	c.SetNamespace("friends", labels.Set{"team": "x"})
	return c
}

// podOf takes "namespace/app" or "app", and a spec. ZONE stands for the zone label.
func podOf(id, spec string) *corev1.Pod {
	namespace, app, ok := strings.Cut(id, "/")
	if !ok {
		namespace, app = "ns", id
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: app, Labels: map[string]string{"app": app}},
		Spec:       *parse[corev1.PodSpec](strings.ReplaceAll(spec, "ZONE", corev1.LabelTopologyZone)),
	}
}

func accepting(c *Cluster, obj *corev1.Pod) string {
	check := c.View().Check(obj, NewPod(obj), nil, nil)
	var names []string
	for _, name := range []string{"a1", "a2", "b1"} {
		if check.Filter(c.nodes[name]) == "" {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

type placed struct{ node, id, spec string }

func TestWhatTheSchedulerAccepts(t *testing.T) {
	anti := func(term string) string {
		return "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{" + term + "}]}}"
	}
	near := func(terms string) string {
		return "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + terms + "]}}"
	}
	spread := func(more string) string {
		return "topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: vm}}, " + more + "}]"
	}
	const vm, db = "labelSelector: {matchLabels: {app: vm}}, ", "labelSelector: {matchLabels: {app: db}}, "
	const threeCPUs = "containers: [{name: c, resources: {requests: {cpu: 3}}}]"
	for name, c := range map[string]struct {
		others []placed
		spec   string
		want   string
	}{
		"node selector": {nil, "nodeSelector: {ZONE: b}", "b1"},
		"node affinity": {nil, "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: NotIn, values: [a2]}]}]}}}", "a1 b1"},
		"cpu":           {[]placed{{"a1", "db", threeCPUs}}, threeCPUs, "a2 b1"},
		"absurd cpu":    {nil, "containers: [{name: c, resources: {requests: {cpu: '1e999999999'}}}]", ""},
		"pod count":     {[]placed{{"a1", "x", ""}, {"a1", "y", ""}, {"a1", "z", ""}}, "", "a2 b1"},
		"unlisted":      {nil, "containers: [{name: c, resources: {requests: {hugepages-1Gi: 1Gi}}}]", ""},
		"host ports": {[]placed{
			{"a1", "x", "containers: [{name: c, ports: [{containerPort: 1, hostPort: 80}]}]"},
			{"a2", "y", "containers: [{name: c, ports: [{containerPort: 1, hostPort: 80, hostIP: 10.0.0.2}]}]"},
			{"b1", "z", "containers: [{name: c, ports: [{containerPort: 1, hostPort: 80, protocol: UDP}]}]"},
		}, "containers: [{name: c, ports: [{containerPort: 1, hostPort: 80, hostIP: 10.0.0.1}]}]", "a2 b1"},

		"anti-affinity by host":            {[]placed{{"a1", "db", ""}}, anti(db + "topologyKey: host"), "a2 b1"},
		"anti-affinity by zone":            {[]placed{{"a1", "db", ""}}, anti(db + "topologyKey: ZONE"), "b1"},
		"anti-affinity, another namespace": {[]placed{{"a1", "friends/db", ""}}, anti(db + "topologyKey: host"), "a1 a2 b1"},
		"anti-affinity, selected namespace": {
			[]placed{{"a1", "friends/db", ""}, {"a2", "db", ""}}, anti(db + "topologyKey: host, namespaceSelector: {matchLabels: {team: x}}"), "a2 b1",
		},
		"another's anti-affinity":           {[]placed{{"a1", "db", anti(vm + "topologyKey: ZONE")}}, "", "b1"},
		"another's, over all namespaces":    {[]placed{{"b1", "far/db", anti(vm + "topologyKey: host, namespaceSelector: {}")}}, "", "a1 a2"},
		"affinity":                          {[]placed{{"a1", "db", ""}}, near("{" + db + "topologyKey: ZONE}"), "a1 a2"},
		"affinity to nobody":                {nil, near("{" + db + "topologyKey: ZONE}"), ""},
		"affinity to its own kind, first":   {nil, near("{" + vm + "topologyKey: ZONE}"), "a1 a2 b1"},
		"affinity to its own kind, second":  {[]placed{{"b1", "vm", ""}}, near("{" + vm + "topologyKey: ZONE}"), "b1"},
		"affinity over a missing label":     {nil, near("{" + vm + "topologyKey: rack}"), ""},
		"affinity terms need one same pod":  {[]placed{{"a1", "db", ""}, {"a1", "vm", ""}}, near("{" + db + "topologyKey: host}, {" + vm + "topologyKey: host}"), ""},
		"spread by zone":                    {[]placed{{"a1", "vm", ""}, {"b1", "far/vm", ""}}, spread("topologyKey: ZONE"), "b1"},
		"spread over a missing label":       {nil, spread("topologyKey: rack"), ""},
		"spread among the selected nodes":   {[]placed{{"a1", "vm", ""}}, spread("topologyKey: ZONE") + "\nnodeSelector: {ZONE: a}", "a1 a2"},
		"spread that ignores the selector":  {[]placed{{"a1", "vm", ""}}, spread("topologyKey: ZONE, nodeAffinityPolicy: Ignore") + "\nnodeSelector: {ZONE: a}", ""},
		"spread with too few domains":       {[]placed{{"a1", "vm", ""}, {"b1", "vm", ""}}, spread("topologyKey: ZONE, minDomains: 3"), ""},
		"spread as the pin makes it appear": {[]placed{{"a1", "vm", ""}, {"b1", "vm", ""}}, spread("topologyKey: ZONE, minDomains: 2"), "a2"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := threeNodes()
			var others []*Pod
			for _, other := range c.others {
				others = append(others, NewPod(podOf(other.id, other.spec)))
				cluster.AddPod(others[len(others)-1], other.node)
			}
			assert.Equal(t, c.want, accepting(cluster, podOf("vm", c.spec)))

			for _, other := range others {
				cluster.RemovePod(other)
			}
			clear(cluster.common) // It is bounded, and is meant to outlive the pods.
			assert.Equal(t, threeNodes(), cluster)
		})
	}
}

func TestTerminatingPodsDoNotCountForSpread(t *testing.T) {
	cluster, leaving := threeNodes(), podOf("vm", "")
	leaving.DeletionTimestamp = ptr.To(metav1.Unix(1, 0))
	cluster.AddPod(NewPod(leaving), "a1")
	assert.Equal(t, "a1 a2 b1", accepting(cluster, podOf("vm",
		"topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: vm}}, topologyKey: host}]")))
}
