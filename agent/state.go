package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gpuberth/gpuberth/agent/internal/layout"
	"github.com/gpuberth/gpuberth/agent/internal/podresources"
)

// state is what the agent could not learn again at a start without the API server.
type state struct {
	Classes  []class         `json:"classes,omitempty"`
	Cordoned []string        `json:"cordoned,omitempty"`
	Layouts  []layout.Layout `json:"layouts,omitempty"`
	// VGPUTypes holds profiles by PCI ID and type number.
	VGPUTypes map[string]string `json:"vgpuTypes,omitempty"`
	// Counters are the resource names whose device IDs are numbers that mean nothing.
	Counters map[string]bool `json:"counters,omitempty"`
	bootState
}

// bootState ends with the boot that it names. A reboot stops every VM, resets the cards and may renumber the groups.
type bootState struct {
	BootID  string  `json:"bootID,omitempty"`
	Aliases aliases `json:"aliases,omitempty"`
	Faults  faults  `json:"faults,omitempty"`
	// Uses are those of this host's units, for as long as a kubelet other than Informed cannot list them.
	Uses     []podresources.Use `json:"uses,omitempty"`
	Informed int64              `json:"informed,omitempty"`
	Layout   layout.Memory      `json:"layout,omitzero"`
}

type stateFile struct {
	state
	path  string
	saved []byte
}

// loadState starts afresh if the file is damaged: the API server and kubelet restore what matters.
func loadState(dir, bootID string, log *slog.Logger) *stateFile {
	f := &stateFile{path: filepath.Join(dir, "state.json")}
	data, err := os.ReadFile(f.path)
	if err == nil {
		err = json.Unmarshal(data, &f.state)
	}
	if err == nil {
		f.saved = data
	} else if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("Cannot read the saved state; starting without it", "file", f.path, "error", err)
		f.state = state{}
	}
	if f.BootID != bootID {
		f.bootState = bootState{BootID: bootID}
	}
	if f.Counters == nil {
		f.Counters = map[string]bool{}
	}
	if f.Aliases == nil {
		f.Aliases = aliases{}
	}
	if f.VGPUTypes == nil {
		f.VGPUTypes = map[string]string{}
	}
	if f.Faults == nil {
		f.Faults = faults{}
	}
	return f
}

// save writes the state if it has changed. A crash or a power cut leaves the old file or the new one.
func (f *stateFile) save() error {
	data, err := json.Marshal(f.state)
	if err != nil || bytes.Equal(data, f.saved) {
		return err
	}
	next, err := os.OpenFile(f.path+".next", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(data)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), f.path); err != nil {
		return err
	}
	f.saved = data
	return nil
}
