package leader

import (
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/record"
)

// retryingSink has an event sent again if the API server was away or busy. The broadcaster gives up on any error that
// has a status, even one from a load balancer, and a pod would then wait with no event until its next reminder.
type retryingSink struct{ record.EventSink }

func (s retryingSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return retryIfAway(s.EventSink.Create(event))
}

func (s retryingSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return retryIfAway(s.EventSink.Patch(event, patch))
}

// retryIfAway leaves a 500 alone. That can be one namespace's webhook, and all other events would wait behind it.
func retryIfAway(event *corev1.Event, err error) (*corev1.Event, error) {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		switch status.Status().Code {
		case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return nil, fmt.Errorf("the API server is away or busy: %w", err)
		}
	}
	return event, err
}
