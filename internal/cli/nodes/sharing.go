package nodes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/internal/cli/live"
)

// Window is a GPUWindow that selects a node.
type Window struct {
	Name string `json:"name"`
	// Status is Open, Closed or Invalid, or Unknown until the binder has seen the window as it is now.
	Status          string `json:"status"`
	Message         string `json:"message,omitempty"`
	PreemptibleOnly bool   `json:"preemptibleOnly"`
}

// Earmark is a waiting device's claim to the units that come free on a node.
type Earmark struct {
	Hold
	Until metav1.Time `json:"until"`
}

func windowsOn(node *corev1.Node, all []*v1alpha1.GPUWindow) []Window {
	windows := []Window{}
	for _, w := range all {
		if node == nil || !live.Selects(w.Spec.NodeSelector, node) {
			continue
		}
		window := Window{Name: w.Name, Status: "Unknown", PreemptibleOnly: w.Spec.PreemptibleOnly}
		if open := meta.FindStatusCondition(w.Status.Conditions, v1alpha1.ConditionOpen); open != nil && open.ObservedGeneration == w.Generation {
			window.Status, window.Message = open.Reason, open.Message
		}
		windows = append(windows, window)
	}
	return windows
}

func (s *site) preemptibleOnly() bool {
	return slices.ContainsFunc(s.windows, func(w Window) bool { return w.PreemptibleOnly })
}

func (s *site) earmarksFor(class string) []Earmark {
	earmarks := []Earmark{}
	for _, d := range s.earmarks {
		if d.Spec.ClassName == class {
			earmarks = append(earmarks, Earmark{holdOf(d), d.Status.Earmark.Until})
		}
	}
	return earmarks
}

// borrows reports whether a pod is the launcher of a VM that has borrowed devices here.
func (s *site) borrows(user *User) bool {
	return user != nil && user.VM != "" && slices.ContainsFunc(s.devices, func(d *v1alpha1.GPUDevice) bool {
		return d.Status.Borrowed && d.Namespace == user.Namespace && ptr.Deref(d.Status.AttachedTo, v1alpha1.Attachment{}).Name == user.VM
	})
}
