package kubevirt

import (
	"slices"
	"strings"
)

// IsGrace reports whether KubeVirt takes a PCI ID in permittedHostDevices for that of a Grace superchip's GPU. From 1.9
// it sets up every VM that asks for such an entry's resource name differently, and refuses those that do not suit.
func IsGrace(pciID string) bool {
	return slices.Contains([]string{"10DE:2342", "10DE:2348", "10DE:2941"}, strings.ToUpper(pciID))
}
