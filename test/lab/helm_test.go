//go:build lab

package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// release is the chart's installation, with VMs on eight cards and a hold on two of those.
type release struct {
	*pool
	node   *machine
	gpus   *v1alpha1.GPUClass
	held   *v1alpha1.GPUDevice
	guests []guest
}

// The lab has installed the chart. Not parallel: every test uses the binder that this one replaces.
func TestHelmLeavesRunningVMsAlone(t *testing.T) {
	r := &release{pool: newPool(t)}
	r.node = r.addNode(host.EightH100, agentInPod)
	// For such a name the binder writes to the webhook configuration, as helm does.
	r.gpus = r.class("h100", h100ID)
	r.gpus.Spec.ResourceName = "nvidia.com/" + r.gpus.Name
	r.Create(r.gpus)
	r.Free(r.gpus.Name, 8)
	r.Create(rig.Device(r.name, "held", r.gpus.Name, 2))
	r.held = r.DeviceIn(r.name, "held", v1alpha1.PhaseBound)
	r.guests = []guest{r.run("first", rig.Class(r.gpus.Name, 2))}

	r.upgrade()
	r.rollBack()
	waiting := r.uninstall()
	r.reinstall(waiting)
}

func (r *release) upgrade() {
	// An earlier version's CRD.
	r.patchCRD(`"op": "remove"`, "displayName")
	r.classKeeps(false)

	r.withoutOutage(func(ctx context.Context) error {
		return deploy(ctx, "upgrade", "--set", "image.tag="+nextTag, "--set", "agent.privileged=false",
			"--set", "log.format=json", "--set", "binder.nodeSelector=null")
	})
	r.classKeeps(true)
	assert.Equal(r.t, "helm", r.kubectl("get", "crd", "gpuclasses.gpuberth.io", "--show-managed-fields", "-o",
		`jsonpath={.metadata.managedFields[?(@.operation=="Apply")].manager}`), "a later install must meet no conflict")
	r.stillWorks("upgrade", nextTag)
	nodes := sets.New[string]()
	for _, pod := range r.chartPods("") {
		if pod.Labels["app.kubernetes.io/component"] == "binder" {
			nodes.Insert(pod.Spec.NodeName)
		}
	}
	assert.ElementsMatch(r.t, []string{"system", r.node.Name}, nodes.UnsortedList(), "the binders' nodes")
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: rig.BinderName}}
	r.Until("a drain to be allowed one binder of the two", budget, func() bool {
		return budget.Status.CurrentHealthy == 2 && budget.Status.DisruptionsAllowed == 1
	})
}

func (r *release) rollBack() {
	// A later version's field, which the one that is rolled back to must not prune.
	r.patchCRD(`"op": "add", "value": {"type": "string"}`, "later")
	r.Eventually("the field to be stored", func(ctx context.Context) error {
		out, err := tool(ctx, "kubectl", "patch", "gpuclass", r.gpus.Name, "--type=merge", "--patch", `{"spec": {"later": "kept"}}`, "-o", "jsonpath={.spec.later}")
		if err == nil && out != "kept" {
			return errors.New(out)
		}
		return err
	})
	r.withoutOutage(func(ctx context.Context) error { return helm(ctx, "rollback") })
	r.stillWorks("rollback", firstTag)
	assert.Equal(r.t, "kept", r.kubectl("get", "gpuclass", r.gpus.Name, "-o", "jsonpath={.spec.later}"))
	r.patchCRD(`"op": "remove"`, "later")
}

// patchCRD changes a field of a class's spec in the stored CRD.
func (r *release) patchCRD(operation, field string) {
	r.kubectl("patch", "crd", "gpuclasses.gpuberth.io", "--type=json", "--patch",
		`[{`+operation+`, "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/`+field+`"}]`)
}

// uninstall returns a VMI that was waiting, since the cards that it could have are held.
func (r *release) uninstall() *kubevirtv1.VirtualMachineInstance {
	waiting := rig.VMI(r.name, "waiting", rig.Class(r.gpus.Name, 3), rig.CPU("10m"))
	r.Create(waiting)
	r.Event(waiting, "NoCapacity")
	require.NotEmpty(r.t, r.Launcher(waiting).Spec.SchedulingGates)
	finalizers := func() string {
		return r.kubectl("get", "--all-namespaces", "gpuclasses,gpudevices", "-o", "jsonpath={..finalizers}")
	}
	require.Contains(r.t, finalizers(), naming.Finalizer)
	objects := func() string {
		return r.kubectl("get", "--all-namespaces", "gpuclasses,gpudevices,gpunodes", "-o", "jsonpath={..metadata.uid}")
	}
	before := objects()

	r.Must(helm(r.t.Context(), "uninstall"))
	assert.Empty(r.t, finalizers())
	assert.Equal(r.t, before, objects(), "the custom resources stay")
	assert.Empty(r.t, r.kubectl("get", "--all-namespaces", "pods", "-o", "jsonpath={..schedulingGates}"))
	assert.NotContains(r.t, r.kubectl("get", "-o", "name", "mutatingwebhookconfigurations,validatingwebhookconfigurations,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,clusterrolebindings"), "gpuberth")
	r.Eventually("the namespace to be empty", func(ctx context.Context) error {
		out, err := tool(ctx, "kubectl", "get", "--namespace", rig.Namespace, "-o", "name", "all,secrets,leases,serviceaccounts,roles,rolebindings,pdb")
		if err == nil && strings.Contains(out, "gpuberth") {
			return errors.New(out)
		}
		return err
	})

	r.allocatable(r.node, r.gpus, 0)
	r.undisturbed(r.guests...)
	pod := r.Launcher(waiting)
	r.Until("the scheduler to refuse the pod", pod, func() bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
	})
	return waiting
}

func (r *release) reinstall(waiting *kubevirtv1.VirtualMachineInstance) {
	r.Must(deploy(r.t.Context(), "install"))
	r.Eventually("the new binder to lead", r.rawPodsAreGated)
	r.Until("the VMI that had lost its gate to fail", waiting, waiting.IsFinal)
	assert.Empty(r.t, rig.Addresses(waiting), "it never had the held cards")
	r.stillWorks("reinstall", firstTag)

	device := r.DeviceIn(r.name, naming.TemplateDevice("first", 0), v1alpha1.PhaseAttached)
	for _, object := range []client.Object{device, r.gpus} {
		r.Until("the finalizer to be back", object, func() bool { return slices.Contains(object.GetFinalizers(), naming.Finalizer) })
	}
	r.Free(r.gpus.Name, 1)
	owner := guest{vm: r.createVM("owner", rig.NamedDevice(r.held.Name))}
	owner.addresses = rig.Addresses(r.Running(owner.vm))
	assert.Len(r.t, owner.addresses, 2)
	r.distinct(append(r.guests, owner)...)
}

// stillWorks checks the chart's pods, the VMs and the hold, and starts one more VM.
func (r *release) stillWorks(after, tag string) {
	r.t.Log("after", after)
	r.Must(r.rawPodsAreGated(r.t.Context()))
	r.chartRuns(repository + ":" + tag)
	r.allocatable(r.node, r.gpus, 8)
	r.undisturbed(r.guests...)
	r.guests = append(r.guests, r.run("after-"+after, rig.Class(r.gpus.Name, 1)))
	r.distinct(r.guests...)
	assert.Equal(r.t, r.held.Status.BoundAt, r.DeviceIn(r.name, r.held.Name, v1alpha1.PhaseBound).Status.BoundAt)
}

func (r *release) rawPodsAreGated(ctx context.Context) error {
	raw := rig.Pod(r.name, "raw", r.gpus.Resource(), 1)
	if err := r.Client.Create(ctx, raw, client.DryRunAll); err != nil {
		return err
	}
	if !slices.Equal(raw.Spec.SchedulingGates, []corev1.PodSchedulingGate{{Name: naming.Gate}}) {
		return fmt.Errorf("a pod that asks for %s gets the gates %v", r.gpus.Resource(), raw.Spec.SchedulingGates)
	}
	return nil
}

// withoutOutage calls the webhooks all through a rollout.
func (r *release) withoutOutage(rollout func(context.Context) error) {
	r.t.Helper()
	ctx, rolledOut := r.t.Context(), make(chan struct{})
	var failure error
	go func() {
		defer close(rolledOut)
		failure = rollout(ctx)
	}()
	wait.Until(func() {
		// A request may meet an idle connection just as its replica closes it. The next one opens another.
		if r.rawPodsAreGated(ctx) != nil {
			assert.NoError(r.t, r.rawPodsAreGated(ctx))
		}
	}, 100*time.Millisecond, rolledOut)
	r.Must(failure)
}

// classKeeps waits until the API server keeps, or prunes, a class's displayName.
func (r *release) classKeeps(want bool) {
	r.t.Helper()
	r.Eventually("the CRD to take effect", func(ctx context.Context) error {
		class := r.class("probe", h100ID)
		class.Spec.DisplayName = "Probe"
		if err := r.Client.Create(ctx, class, client.DryRunAll); err != nil || (class.Spec.DisplayName != "") == want {
			return err
		}
		return fmt.Errorf("displayName is %q", class.Spec.DisplayName)
	})
}

// chartRuns waits until all the chart's pods have an image, and checks that none has crashed.
func (r *release) chartRuns(image string) {
	r.t.Helper()
	r.Eventually("the old pods to go", func(context.Context) error {
		for _, pod := range r.chartPods("") {
			if pod.Spec.Containers[0].Image != image || pod.Status.Phase != corev1.PodRunning {
				return fmt.Errorf("%s is %s with %s", pod.Name, pod.Status.Phase, pod.Spec.Containers[0].Image)
			}
			require.Zero(r.t, pod.Status.ContainerStatuses[0].RestartCount, pod.Name)
		}
		return nil
	})
}

func (r *release) kubectl(args ...string) string {
	r.t.Helper()
	out, err := tool(r.t.Context(), "kubectl", args...)
	r.Must(err)
	return out
}
