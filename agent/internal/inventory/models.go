package inventory

import (
	"fmt"
	"maps"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/NVIDIA/go-nvlib/pkg/pciids"
)

// knownModels holds the product names of the PCI IDs that have been looked up. The database
// takes 12 MiB and 50 ms to load, so it is not kept, and an ID is looked up once in a process.
var knownModels = struct {
	sync.Mutex
	byID map[string]string
}{byID: map[string]string{"": ""}}

// lookUpModels returns product names by PCI ID. The name is empty if the database lacks the ID.
func lookUpModels(units []*Unit) map[string]string {
	knownModels.Lock()
	defer knownModels.Unlock()
	var database pciids.Interface
	for _, u := range units {
		if _, known := knownModels.byID[u.PCIID]; known {
			continue
		}
		if database == nil {
			database = pciids.NewDB()
			defer debug.FreeOSMemory()
		}
		var vendor, device uint16
		_, _ = fmt.Sscanf(u.PCIID, "%x:%x", &vendor, &device)
		name, _ := database.GetDeviceName(vendor, device)
		// "AD102GL [L40S]" is a chip, then the product.
		if _, product, ok := strings.Cut(name, "["); ok && strings.Index(product, "]") == len(product)-1 {
			name = strings.TrimSuffix(product, "]")
		}
		knownModels.byID[u.PCIID] = strings.Clone(name)
	}
	return maps.Clone(knownModels.byID)
}
