package layout

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/naming"
)

// Catalog is what is known of one model's vGPU types. A card shows none while it is
// on VFIO, and few while it is in use, so this is gathered from NVML and from all cards of the model.
type Catalog struct {
	// Types are by ID. Their Available means nothing.
	Types map[string]sysfs.Type `json:"types,omitempty"`
	// Complete is true once some source has listed every type.
	Complete bool `json:"complete,omitempty"`
}

// Catalogs are by PCI ID.
type Catalogs map[string]Catalog

// typeKey is the same for NVIDIA's number and for the mdev type that is named after it.
func typeKey(id string) string {
	return strings.TrimPrefix(id, "nvidia-")
}

// Add records some types of a model.
func (c Catalogs) Add(pciID string, types []sysfs.Type, all bool) {
	if len(types) == 0 {
		return
	}
	known := c[pciID]
	if known.Types == nil {
		known.Types = map[string]sysfs.Type{}
	}
	for _, t := range types {
		known.Types[typeKey(t.ID)] = sysfs.Type{ID: typeKey(t.ID), Profile: t.Profile, Most: cmp.Or(t.Most, known.Types[typeKey(t.ID)].Most)}
	}
	known.Complete = known.Complete || all
	c[pciID] = known
}

// learn records what a card shows.
func (c Catalogs) learn(card *sysfs.Card) {
	empty := len(vgpusOf(card)) == 0
	for _, parent := range card.Parents {
		types := slices.Clone(parent.Types)
		for i := 0; empty && parent.Address == card.Address && i < len(types); i++ {
			types[i].Most = cmp.Or(types[i].Most, types[i].Available)
		}
		c.Add(card.PCIID, types, empty || !parent.Typed)
	}
}

func (c Catalog) find(profile string) (sysfs.Type, bool) {
	for _, id := range slices.Sorted(maps.Keys(c.Types)) {
		if naming.NamesProfile(profile, c.Types[id].Profile) {
			return c.Types[id], true
		}
	}
	return sysfs.Type{}, false
}

func (c Catalog) profiles() string {
	var names []string
	for _, t := range c.Types {
		names = append(names, t.Profile)
	}
	slices.Sort(names)
	return cmp.Or(strings.Join(slices.Compact(names), ", "), "none")
}
