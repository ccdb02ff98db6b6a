package suggest

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/display"
	"github.com/gpuberth/gpuberth/internal/cli/live"
)

const maxDisplayName = 253

// NVML cannot see a card on VFIO, but names often give the memory: "A100 PCIe 80GB", and NVIDIA's "L40S-24Q" or "A100-3-20C".
var (
	memoryInModel   = regexp.MustCompile(`(?i)\b([1-9][0-9]{0,3}) ?GB\b`)
	memoryInProfile = regexp.MustCompile(`-([1-9][0-9]{0,3})[ABCQ]$`)
)

func (g *group) suggestion(name string, classes []*v1alpha1.GPUClass, nodes []*corev1.Node) Suggestion {
	var s Suggestion
	s.APIVersion, s.Kind, s.Metadata.Name = v1alpha1.GroupVersion.String(), "GPUClass", name
	title := []rune(display.Escape(g.title()))
	s.Spec = v1alpha1.GPUClassSpec{DisplayName: string(title[:min(len(title), maxDisplayName)]), Mode: g.mode, Match: &v1alpha1.Match{}, Memory: g.memory()}
	if g.profile != "" {
		s.Spec.Match.Profiles = []string{g.units[0].Profile}
	} else {
		s.Spec.Match.PCIIDs = []string{g.pciID}
	}
	names := make([]string, len(g.nodes))
	for i, node := range g.nodes {
		names[i] = node.Name
	}
	s.comment("%s on %s.", display.Count(len(g.units), "unit"), display.Some(names))
	if g.mode == v1alpha1.ModeVGPU {
		s.Spec.Access = v1alpha1.AccessOpen
		s.comment("Anyone may order it. If its licences are limited, set access to Granted.")
	}
	if s.Spec.Memory == nil {
		s.comment("Its memory is not known. Set it, or the class cannot be ordered under a memory budget.")
	}
	s.tolerate(g.nodes)
	s.keepApart(g, classes, nodes)
	return s
}

// title is the units' name for people.
func (g *group) title() string {
	return cmp.Or(g.units[0].Profile, g.units[0].Model, "GPU "+g.pciID)
}

func (g *group) memory() *resource.Quantity {
	var largest *resource.Quantity
	for _, u := range g.units {
		if u.Memory != nil && u.Memory.Sign() > 0 && (largest == nil || u.Memory.Cmp(*largest) > 0) {
			largest = u.Memory
		}
	}
	var stated []string
	if u := g.units[0]; g.mode == v1alpha1.ModePassthrough {
		stated = memoryInModel.FindStringSubmatch(u.Model)
	} else if strings.HasPrefix(u.PCIID, "10de:") {
		stated = memoryInProfile.FindStringSubmatch(u.Profile)
	}
	if largest == nil && stated != nil {
		return new(resource.MustParse(stated[1] + "Gi"))
	}
	return largest
}

// tolerate lets the class onto nodes that are set aside for GPUs. Any other taint may mean "keep off", so it is only mentioned.
func (s *Suggestion) tolerate(nodes []*corev1.Node) {
	ours, others := sets.Set[string]{}, sets.Set[string]{}
	for _, node := range nodes {
		for _, taint := range node.Spec.Taints {
			text := taint.ToString()
			switch {
			case taint.Effect == corev1.TaintEffectPreferNoSchedule || strings.HasPrefix(taint.Key, "node.kubernetes.io/") || ours.Has(text):
			case setAsideForGPUs(taint):
				ours.Insert(text)
				s.Spec.Tolerations = append(s.Spec.Tolerations, v1alpha1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
			default:
				others.Insert(text)
			}
		}
	}
	if len(others) > 0 {
		s.comment("Some of these nodes have the taint %s. Add it to tolerations if VMs may run there.", display.Some(sets.List(others)))
	}
}

// setAsideForGPUs knows nvidia.com/gpu and dedicated=gpu, and not gpu-maintenance.
func setAsideForGPUs(taint corev1.Taint) bool {
	isGPU := func(text string) bool { return slices.Contains([]string{"gpu", "gpus", "vgpu"}, strings.ToLower(text)) }
	return isGPU(taint.Key[strings.LastIndex(taint.Key, "/")+1:]) || isGPU(taint.Value)
}

// keepApart looks for a label that keeps the class off the nodes where another has the same cards. They would conflict there.
func (s *Suggestion) keepApart(g *group, classes []*v1alpha1.GPUClass, nodes []*corev1.Node) {
	overlapping := slices.DeleteFunc(slices.Clone(classes), func(c *v1alpha1.GPUClass) bool { return !matches(c, &g.units[0]) })
	if len(overlapping) == 0 {
		return
	}
	s.comment("Class %s matches the same units, and its nodeSelector leaves these nodes out. You could widen that instead.", overlapping[0].Name)
	for _, key := range slices.Sorted(maps.Keys(g.nodes[0].Labels)) {
		value := g.nodes[0].Labels[key]
		has := func(node *corev1.Node) bool { got, ok := node.Labels[key]; return ok && got == value }
		taken := func(node *corev1.Node) bool {
			return has(node) && slices.ContainsFunc(overlapping, func(c *v1alpha1.GPUClass) bool { return live.Selects(c.Spec.NodeSelector, node) })
		}
		if !slices.ContainsFunc(g.nodes, func(node *corev1.Node) bool { return !has(node) }) && !slices.ContainsFunc(nodes, taken) {
			s.Spec.NodeSelector = map[string]string{key: value}
			return
		}
	}
}
