package leader

import (
	"context"
	"errors"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuberth/gpuberth/internal/message"
	"github.com/gpuberth/gpuberth/model"
)

// outcome is what has become of a write.
type outcome int

const (
	landed outcome = iota
	// outdated means that the object has changed or gone, which a watch will show.
	outdated
	// refused is the API server's answer about this object: it is too large, or a quota, a policy or a webhook is in the way.
	refused
	// timedOut may be a webhook that hangs.
	timedOut
	// busy is most likely the API server's answer to everyone.
	busy
	unanswered
	skipped
)

func outcomeOf(err error) outcome {
	var answer apierrors.APIStatus
	switch {
	case err == nil:
		return landed
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err):
		return outdated
	case errors.Is(err, context.DeadlineExceeded):
		return timedOut
	case !errors.As(err, &answer):
		return unanswered
	}
	switch answer.Status().Code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return busy
	}
	return refused
}

func kindOf(obj model.Object) string {
	return reflect.TypeOf(obj).Elem().Name()
}

func cannotWrite(obj model.Object, err error) string {
	return message.WriteFailure{Kind: kindOf(obj), Name: obj.GetName(), Cause: err.Error()}.String()
}
