package leader

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
)

func TestAnEventIsSentAgainOnlyIfTheAPIServerWasAwayOrBusy(t *testing.T) {
	for code, want := range map[int]string{429: "first", 502: "first", 503: "first", 504: "first", 403: "second", 500: "second"} {
		refused, stored := make(chan struct{}, 1), make(chan string, 2)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case refused <- struct{}{}:
				w.WriteHeader(code)
			default:
				var event corev1.Event
				assert.NoError(t, json.NewDecoder(r.Body).Decode(&event))
				w.Header().Set("Content-Type", "application/json")
				assert.NoError(t, json.NewEncoder(w).Encode(&event))
				stored <- event.Message
			}
		}))
		t.Cleanup(server.Close)
		core, err := typedcorev1.NewForConfig(&rest.Config{Host: server.URL, ContentConfig: rest.ContentConfig{ContentType: "application/json"}})
		require.NoError(t, err)
		events := record.NewBroadcaster(record.WithContext(t.Context()), record.WithSleepDuration(time.Millisecond))
		events.StartRecordingToSink(retryingSink{&typedcorev1.EventSinkImpl{Interface: core.Events("")}})
		recorder := events.NewRecorder(scheme.Scheme, corev1.EventSource{})
		for _, text := range []string{"first", "second"} {
			recorder.Event(&corev1.ObjectReference{Kind: "Pod", Namespace: "acme", Name: text}, corev1.EventTypeWarning, "NoCapacity", text)
		}
		assert.Equal(t, want, <-stored, code)
	}
}
