// Package status says what the state looks like from outside: each object's status, and the figures for metrics.
package status

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuberth/gpuberth/model/internal/refusal"
)

// maxMessage is the longest message that the API server takes in a condition.
const maxMessage = 32768

// Timestamp returns a time as the API server will store it.
func Timestamp(now time.Time) metav1.Time {
	return metav1.NewTime(now.Truncate(time.Second))
}

// conditions edits the conditions of one object.
type conditions struct {
	list       *[]metav1.Condition
	generation int64
	now        time.Time
}

func (c conditions) set(kind string, holds bool, reason, message string) {
	value := metav1.ConditionFalse
	if holds {
		value = metav1.ConditionTrue
	}
	meta.SetStatusCondition(c.list, metav1.Condition{
		Type: kind, Status: value, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""),
		ObservedGeneration: c.generation, LastTransitionTime: Timestamp(c.now),
	})
}

// refuse sets a condition to False, or with no refusal removes it.
func (c conditions) refuse(kind string, no *refusal.Refusal) {
	if no == nil {
		meta.RemoveStatusCondition(c.list, kind)
		return
	}
	c.set(kind, false, string(no.Reason), no.Message)
}
