//go:build upgrade

package upgrade

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// The dump is of a cluster that ran the release under KubeVirt's own control plane.
func TestWhatTheReleaseStoredIsReadWhole(t *testing.T) {
	if _, err := os.Stat(cluster.Repository("../shared")); errors.Is(err, fs.ErrNotExist) {
		t.Skip("needs ../shared beside the repository")
	}
	path := cluster.Repository("../shared/released", release+".json")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var dump struct{ Items []json.RawMessage }
	require.NoError(t, json.Unmarshal(text, &dump))

	scheme := runtime.NewScheme()
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	strict := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	var devices []v1alpha1.GPUDevice
	for _, stored := range dump.Items {
		var header metav1.PartialObjectMetadata
		require.NoError(t, json.Unmarshal(stored, &header))
		if header.GroupVersionKind().Group != v1alpha1.GroupVersion.Group {
			continue
		}
		name := header.Kind + " " + header.Name
		object, _, err := strict.Decode(stored, nil, nil)
		require.NoError(t, err, name)
		written, err := json.Marshal(object)
		require.NoError(t, err, name)
		assertKeeps(t, stored, written, name)
		if device, ok := object.(*v1alpha1.GPUDevice); ok {
			devices = append(devices, *device)
		}
	}
	// plan also fails on an object that today's CRDs would refuse or prune.
	assertPlanKeeps(t, devices, "-f", path)
}
