package suggest

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
)

// maxStem leaves room in a DNS label for a PCI ID and a number.
const maxStem = 48

var (
	word   = regexp.MustCompile(`[a-z0-9]+`)
	brands = sets.New("nvidia", "tesla", "geforce", "quadro", "amd", "radeon", "instinct", "intel")
)

// chooseNames gives each group the shortest of its names that no class has and no other group could have.
// An existing class's name is never used, since applying the suggestion would rewrite that class.
func chooseNames(groups []*group, classes []*v1alpha1.GPUClass) []string {
	taken, wanted := sets.Set[string]{}, map[string]int{}
	for _, c := range classes {
		taken.Insert(c.Name, strings.TrimPrefix(string(c.Resource()), naming.ClassPrefix))
	}
	for _, g := range groups {
		for _, name := range g.names() {
			wanted[name]++
		}
	}
	chosen := make([]string, len(groups))
	for i, g := range groups {
		names := g.names()
		longest := names[len(names)-1]
		if at := slices.IndexFunc(names, func(name string) bool { return wanted[name] == 1 && !taken.Has(name) }); at >= 0 {
			chosen[i] = names[at]
		}
		for n := 2; chosen[i] == ""; n++ {
			if name := longest + "-" + strconv.Itoa(n); wanted[name] == 0 && !taken.Has(name) {
				chosen[i] = name
			}
		}
		taken.Insert(chosen[i])
	}
	return chosen
}

// names returns, shortest first, such as h100, h100-sxm5-80gb and h100-sxm5-80gb-2330.
func (g *group) names() []string {
	words := slices.DeleteFunc(word.FindAllString(strings.ToLower(g.title()), -1), brands.Has)
	if len(words) == 0 {
		words = []string{"gpu"}
	}
	if g.profile != "" {
		return []string{label(words)}
	}
	short := words
	if i := slices.IndexFunc(words, func(w string) bool { return strings.ContainsAny(w, "0123456789") }); i >= 0 && g.units[0].Model != "" {
		// A 4070 Ti is no 4070.
		if i+1 < len(words) && slices.Contains([]string{"ti", "super", "xt", "xtx", "ada"}, words[i+1]) {
			i++
		}
		short = words[:i+1]
	}
	suffix := ""
	if g.mode == v1alpha1.ModeVGPU {
		suffix = "-vf"
	}
	_, device, _ := strings.Cut(g.pciID, ":")
	return slices.Compact([]string{label(short) + suffix, label(words) + suffix, label(words) + suffix + "-" + device})
}

func label(words []string) string {
	text := strings.Join(words, "-")
	return strings.TrimRight(text[:min(len(text), maxStem)], "-")
}
