package inventory

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/NVIDIA/go-nvlib/pkg/pciids"
)

// The PCI ID database takes 12 MiB to load, and 2 MiB of that could never be given back. So a child reads it.
// This holds the IDs that the child is to look up, and is set nowhere else.
const idsVariable = "GPUBERTH_LOOK_UP_MODELS"

// init turns the process into such a child. Doing so here lets any program that links this
// package be its own child, with no help from its main.
func init() {
	ids := strings.Fields(os.Getenv(idsVariable))
	if len(ids) == 0 {
		return
	}
	database, names := pciids.NewDB(), map[string]string{}
	for _, id := range ids {
		var vendor, device uint16
		_, _ = fmt.Sscanf(id, "%x:%x", &vendor, &device)
		names[id], _ = database.GetDeviceName(vendor, device)
		// "AD102GL [L40S]" is a chip, then the product.
		if _, product, ok := strings.Cut(names[id], "["); ok && strings.Index(product, "]") == len(product)-1 {
			names[id] = strings.TrimSuffix(product, "]")
		}
	}
	_ = json.NewEncoder(os.Stdout).Encode(names)
	syscall.Exit(0) // Under the race detector, os.Exit would sleep for a second.
}

// knownModels holds the product names of the PCI IDs that have been looked up.
var knownModels = struct {
	sync.Mutex
	byID map[string]string
}{byID: map[string]string{"": ""}}

// lookUpModels returns product names by PCI ID. A name is empty if the database lacks the ID, or the child has failed.
func lookUpModels(units []*Unit) map[string]string {
	knownModels.Lock()
	defer knownModels.Unlock()
	var unknown []string
	for _, u := range units {
		if _, known := knownModels.byID[u.PCIID]; !known && !slices.Contains(unknown, u.PCIID) {
			unknown = append(unknown, u.PCIID)
		}
	}
	if len(unknown) > 0 {
		cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"gpuberth-agent (naming cards)"}, Stderr: os.Stderr}
		cmd.Env = append(os.Environ(), idsVariable+"="+strings.Join(unknown, " "))
		// What stays unknown is asked for again at the next reconcile.
		names, _ := cmd.Output()
		_ = json.Unmarshal(names, &knownModels.byID)
	}
	return maps.Clone(knownModels.byID)
}
