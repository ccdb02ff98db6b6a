package install

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// workloads returns the pod of each Deployment, DaemonSet and Job, by name.
func workloads(t *testing.T, objects []*unstructured.Unstructured) map[string]corev1.PodSpec {
	pods := map[string]corev1.PodSpec{}
	for _, object := range objects {
		if spec, found, _ := unstructured.NestedMap(object.Object, "spec", "template", "spec"); found {
			var pod corev1.PodSpec
			require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(spec, &pod))
			pods[object.GetName()] = pod
		}
	}
	return pods
}

// restrictedV2Refuses says why OpenShift's default SCC refuses a pod. It assigns the user, and allows no host's files.
func restrictedV2Refuses(pod corev1.PodSpec) string {
	own, container := pod.SecurityContext, pod.Containers[0].SecurityContext
	switch {
	case own.RunAsUser != nil || container.RunAsUser != nil || own.FSGroup != nil:
		return "a fixed user"
	case own.SELinuxOptions != nil || container.SELinuxOptions != nil:
		return "an SELinux type"
	case ptr.Deref(container.Privileged, false) || ptr.Deref(container.AllowPrivilegeEscalation, false) || pod.HostNetwork:
		return "privileges"
	case slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil }):
		return "a hostPath"
	}
	return ""
}

func TestOnOpenShiftEachAccountHasTheSCCThatItNeeds(t *testing.T) {
	r := use(t)
	const use = "use securitycontextconstraints.security.openshift.io "
	openShift := []string{"--api-versions", "security.openshift.io/v1"}
	install(t)
	may(r, rig.AgentName, map[string]bool{use + "privileged": false})
	assert.Equal(t, "a fixed user", restrictedV2Refuses(workloads(t, render(t))[rig.BinderName]))

	objects := render(t, openShift...)
	for _, object := range objects {
		if object.GetKind() != "Job" {
			apply(t, object)
		}
	}
	// OpenShift admits a patched pod again, under the patcher's SCCs. The binder and the uninstall Job lift launchers' gates.
	liftsGates := map[string]bool{rig.BinderName: true, "gpuberth-uninstall": true}
	pods := workloads(t, objects)
	require.Len(t, pods, 4)
	for name, pod := range pods {
		assert.Equal(t, name == rig.AgentName, restrictedV2Refuses(pod) != "", name)
		may(r, pod.ServiceAccountName, map[string]bool{use + "privileged": name == rig.AgentName, use + "kubevirt-controller": liftsGates[name]})
	}

	agent := workloads(t, render(t, append(openShift, "--set", "agent.privileged=false")...))[rig.AgentName]
	assert.Equal(t, &corev1.SELinuxOptions{Type: "spc_t"}, agent.Containers[0].SecurityContext.SELinuxOptions)
}

func TestKubeletsRootDirMovesOnlyPodResources(t *testing.T) {
	for values, want := range map[string][2]string{
		"agent.kubeletDir=/var/lib/k0s/kubelet/":                                           {"/var/lib/kubelet/device-plugins", "/var/lib/k0s/kubelet/pod-resources"},
		"agent.kubeletDir=/k,agent.devicePluginsDir=/k/device-plugins":                     {"/k/device-plugins", "/k/pod-resources"},
		"agent.kubeletDir=/var/lib/kubelet,agent.devicePluginsDir=null,uninstallHook=null": {"/var/lib/kubelet/device-plugins", "/var/lib/kubelet/pod-resources"},
	} {
		paths, pods := map[string]string{}, workloads(t, render(t, "--set", values))
		for _, volume := range pods[rig.AgentName].Volumes {
			paths[volume.Name] = volume.HostPath.Path
		}
		assert.Equal(t, want, [2]string{paths["device-plugins"], paths["pod-resources"]}, values)
		assert.Contains(t, pods, "gpuberth-uninstall", "the values of an earlier release keep the hook")
	}
}

// Argo CD renders the chart, and deletes each object of it that is not marked to stay. It runs no pre-delete hook.
func TestRemovalUnderArgoCDLeavesNoWebhookGateOrFinalizer(t *testing.T) {
	r := use(t)
	const ns = "argo"
	for _, object := range render(t, "--set", "uninstallHook=false") {
		assert.NotEqual(t, "pre-delete", object.GetAnnotations()["helm.sh/hook"], object.GetName())
	}
	waiting, device := pod(ns, "waiting", "gpuberth.io/h100", nil, naming.Gate), rig.Device(ns, "held", "h100", 1)
	device.Finalizers = []string{naming.Finalizer}
	store(t, r, ns, waiting, device)
	for _, object := range install(t, "--set", "uninstallHook=false") {
		if object.GetAnnotations()["argocd.argoproj.io/sync-options"] != "Delete=false" {
			r.Delete(object)
		}
	}

	out, err := exec.CommandContext(t.Context(), filepath.Join(programs, rig.BinderName), "uninstall", "--kubeconfig", plane.Kubeconfig).CombinedOutput()
	require.NoError(t, err, string(out))
	r.Get(waiting)
	r.Get(device)
	assert.Empty(t, waiting.Spec.SchedulingGates)
	assert.Empty(t, device.Finalizers)
	assert.Nil(t, device.DeletionTimestamp, "a hold outlives the removal")
	assert.NotContains(t, kubectl(t, "get", "-o", "name",
		"mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings"), "gpuberth")
}
