package quantity

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	virtv1 "kubevirt.io/api/core/v1"
)

var (
	vmiType = reflect.TypeFor[virtv1.VirtualMachineInstance]()
	many    = strings.Repeat("7", 65)
)

func withDisk(capacity string) []byte {
	return []byte(`{"metadata": {"labels": {"commit": "1e99999"}}, "spec": {"volumes": [{"name": "a"}, {"emptyDisk": {"capacity": ` + capacity + `}}]}}`)
}

func TestWhatIsOutOfRangeIsNamedAndClamped(t *testing.T) {
	for literal, want := range map[string]string{
		`"1e-999999999"`: `"1n"`, `1e-999999999`: `"1n"`, `"-1.5E+999999999"`: `"-9E"`, `" .5e1000 "`: `"9E"`, `"0e-999999999"`: `"0"`, `"e999999999"`: `"0"`,
		`"1.e4294967297"`: `"9E"`, `"` + many + `Ki"`: `"9E"`, `"0.` + many + `"`: `"1n"`, "\"\u00a01e9999\"": `"9E"`,
	} {
		require.ErrorContains(t, Check(withDisk(literal), vmiType), "spec.volumes[1].emptyDisk.capacity is out of range", literal)
		assert.Equal(t, string(withDisk(want)), string(Clamp(withDisk(literal), vmiType)))
	}
	for _, literal := range []string{`"80Gi"`, `"1e999"`, `"1e-000003"`, `"9E"`, `"` + many[1:] + `"`, `12`, `null`} {
		require.NoError(t, Check(withDisk(literal), vmiType), literal)
		assert.Equal(t, withDisk(literal), Clamp(withDisk(literal), vmiType))
	}
}

func TestNoWayOfWritingAKeyHidesAQuantity(t *testing.T) {
	for _, fields := range []string{`"guest": "1e-99999", "guest": "1Gi"`, `"Guest": "1e-99999"`, `"gu\u0065st": "1e-99999"`, `"x": [{}], "guest": 1e-99999`} {
		require.ErrorContains(t, Check([]byte(`{"spec": {"domain": {"memory": {`+fields+`}}}}`), vmiType), "uest is out of range", fields)
	}
}

func TestResponsesAreClampedByTheirKinds(t *testing.T) {
	node := func(amount string) string {
		return `{"apiVersion":"v1","kind":"Node","metadata":{"name":"1e99999"},"status":{"capacity":{"cpu":"` + amount + `"}}}`
	}
	all := func(amount string) string {
		return node(amount) + "\n" + `{"type":"ADDED","object":` + node(amount) + "}\n" + `{"apiVersion":"v1","items":[` + node(amount) + `],"kind":"NodeList"}` + "\n" +
			`{"apiVersion":"v9","kind":"Other","cpu":"1e99999"}` + "\n" + `{"cut": "1e99999"`
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json;stream=watch")
		_, _ = io.WriteString(w, all("1e-99999"))
	}))
	defer server.Close()
	scheme := runtime.NewScheme()
	require.NoError(t, corev1.AddToScheme(scheme))
	response, err := (&http.Client{Transport: ClampResponses(scheme)(server.Client().Transport)}).Get(server.URL)
	require.NoError(t, err)
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, all("1n"), string(got))
}

func TestAPodsVastRequestIsClamped(t *testing.T) {
	requests := corev1.ResourceList{"cpu": resource.MustParse("1e9999999"), "memory": resource.MustParse("1Gi")}
	ClampBuiltIn(&corev1.Pod{Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}}})
	assert.Equal(t, "9E 1Gi", requests.Cpu().String()+" "+requests.Memory().String())
}

func FuzzClamp(f *testing.F) {
	for _, seed := range []string{`"1e-999999999"`, `1E+00001000`, `"80Gi"`, `"` + many + `"`, `{"a": 1e9999}`, `[`, `"1e9999", "capacity": "2e-9999"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, literal string) {
		clamped := Clamp(withDisk(literal), vmiType)
		require.NoError(t, Check(clamped, vmiType))
		var vmi virtv1.VirtualMachineInstance
		if json.Unmarshal(clamped, &vmi) != nil {
			return
		}
		for _, volume := range vmi.Spec.Volumes {
			if volume.EmptyDisk != nil {
				require.InDelta(t, 0, int(volume.EmptyDisk.Capacity.AsDec().Scale()), 1100)
			}
		}
	})
}
