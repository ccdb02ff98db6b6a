package leader

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/model"
)

// recordWarnings makes an event of each warning. One whose subject the same plan evicts for that reason is marked.
func recordWarnings(recorder record.EventRecorder, warnings []model.Warning, actions []*model.Action) {
	evicted := map[corev1.ObjectReference]model.Reason{}
	for _, action := range actions {
		if action.Reason != "" {
			evicted[action.Subject] = action.Reason
		}
	}
	for _, warning := range warnings {
		var annotations map[string]string
		if evicted[warning.Subject] == warning.Reason {
			annotations = message.EvictionMark()
		}
		recorder.AnnotatedEventf(&warning.Subject, annotations, corev1.EventTypeWarning, string(warning.Reason), "%s", warning.Message)
	}
}
