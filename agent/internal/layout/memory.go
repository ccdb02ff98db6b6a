package layout

// Memory is what a Keeper must still know after it has been killed. It ends with the boot.
type Memory struct {
	Changes  map[string]*Change `json:"changes,omitempty"`
	Catalogs Catalogs           `json:"catalogs,omitempty"`
}

// Prepare makes a Memory that is new, or has been read, ready for use.
func (m *Memory) Prepare() {
	if m.Changes == nil {
		m.Changes = map[string]*Change{}
	}
	if m.Catalogs == nil {
		m.Catalogs = Catalogs{}
	}
}

// Change is a card on which steps have been taken, and which is not as it is wanted.
type Change struct {
	Want Want `json:"want"`
	// Was is how it was before the first.
	Was Want `json:"was"`
	// Busy keeps it from kubelet and from scans until the last step, so that no VM takes it half made.
	Busy bool `json:"busy,omitempty"`
	// Refused is what the steps have brought to light. The card is put back as it was, and not tried again.
	Refused *Trouble `json:"refused,omitempty"`
}
