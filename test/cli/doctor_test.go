package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
	"github.com/gpuberth/gpuberth/naming"
	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/host"
	"github.com/gpuberth/gpuberth/test/internal/rig"
)

// finds waits until doctor has exactly some findings, each as "Severity Reason object". It returns their messages and ways out.
func (u user) finds(want ...string) (said string) {
	u.t.Helper()
	slices.Sort(want)
	require.NoError(u.t, cluster.Await(u.t.Context(), "doctor's findings", func(context.Context) error {
		var report struct {
			Findings  []struct{ Severity, Reason, Object, Message, Mend string }
			Unchecked []string
		}
		got := u.run("doctor", "-o", "json", "--tenant-prefix", "tenant-")
		if err := json.Unmarshal([]byte(got.stdout), &report); err != nil {
			return fmt.Errorf("%w: %s", err, got.stderr)
		}
		var found []string
		said = ""
		for _, f := range report.Findings {
			found, said = append(found, f.Severity+" "+f.Reason+" "+f.Object), said+f.Message+" => "+f.Mend+"\n"
			assert.NotEmpty(u.t, f.Mend)
		}
		if slices.Sort(found); !slices.Equal(found, want) || len(report.Unchecked) > 0 {
			return fmt.Errorf("it has %q, and should have %q:\n%s", found, want, got.stdout)
		}
		assert.Equal(u.t, 2*min(len(want), 1), got.code)
		return nil
	}))
	u.t.Log(said)
	return said
}

func TestDoctorFindsNothingOnAHealthyCluster(t *testing.T) {
	r := use(t)
	running, waiting := rig.VM(acme, "running", rig.Class("h100", 2)), rig.VM(acme, "waiting", rig.Class("h100", 2))
	r.Create(rig.Budget(acme, v1alpha1.GPUBudgetSpec{Total: new(int32(3))}), running)
	r.Running(running)
	r.Create(waiting)
	r.Event(waiting, "OverBudget")
	r.operator.ok("cordon", "gpu-2", "11:00.0")
	r.operator.finds()
	r.operator.shows("doctor", "\nNothing is wrong: the agents offer 27 units on 4 nodes.\n")

	refused := r.as("edit", acme).run("doctor")
	assert.Equal(t, 1, refused.code)
	assert.Contains(t, refused.stderr, "as an operator can")
}

// otherPlugin is another vendor's device plugin.
type otherPlugin struct {
	pluginapi.UnimplementedDevicePluginServer
}

func (otherPlugin) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (otherPlugin) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: []*pluginapi.Device{{ID: "theirs", Health: pluginapi.Healthy}}})
	<-stream.Context().Done()
	return err
}

func (r *test) serveAnother(node *rig.Node, resource corev1.ResourceName) {
	dir := filepath.Join(node.KubeletDir, "device-plugins")
	listener, err := net.Listen("unix", filepath.Join(dir, "other.sock"))
	r.Must(err)
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, otherPlugin{})
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix:"+filepath.Join(dir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.Must(err)
	defer conn.Close()
	_, err = pluginapi.NewRegistrationClient(conn).Register(r.t.Context(), &pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: "other.sock", ResourceName: string(resource)})
	r.Must(err)
}

func TestDoctorFindsFaultsOfHostsAndClasses(t *testing.T) {
	r := use(t)
	r.AddNode(rig.NodeSpec{Name: "no-iommu", Host: host.Shapes["iommu-off"]})
	r.AddNode(rig.NodeSpec{Name: "mixed", Host: host.Shapes["containers-beside-vms"]})
	r.serveAnother(r.AddNode(rig.NodeSpec{Name: "taken", Host: host.Shapes["amd-instinct"]}), "amd.com/gpu")
	r.Create(class("mi300x", v1alpha1.GPUClassSpec{ResourceName: "amd.com/gpu", RawUse: v1alpha1.RawUseAsClass}))
	r.operator.sees("nodes taken", "mi300x  [ ]  1 free")
	r.editClass("mi300x", func(spec *v1alpha1.GPUClassSpec) { spec.Match = matching("1002:74a1") })
	r.Create(class("a100", v1alpha1.GPUClassSpec{Match: matching("10de:20b5"), ResourceName: "nvidia.com/A100"}),
		class("typo", v1alpha1.GPUClassSpec{Match: matching("10de:2333")}),
		class("h100-again", v1alpha1.GPUClassSpec{Match: matching("10de:2330")}),
		rig.Budget(acme, v1alpha1.GPUBudgetSpec{Classes: map[string]int32{"a100": 1, "h10": 1}}))
	r.Free("a100", 1)
	raw := rig.VM(dev, "old", rig.GPUs("nvidia.com/A100", 1))
	r.Create(raw)
	r.Running(raw)
	allowA100s := func(count int32) {
		budget := rig.Budget(acme, v1alpha1.GPUBudgetSpec{})
		r.Edit(budget, func() { budget.Spec.Classes["a100"] = count })
	}
	allowA100s(0)
	r.Node("gpu-3").Agent.Kill()
	orphan := r.Namespace(bolt)
	r.Edit(orphan, func() { metav1.SetMetaDataLabel(&orphan.ObjectMeta, naming.ParentLabel, "acmee") })

	lasting := []string{
		"Warning NoIOMMU gpunode/no-iommu", "Error OtherPlugin gpunode/taken", "Warning MatchesNothing gpuclass/typo", "Warning SharedUnits gpuclass/h100-again",
		"Error NotOffered node/gpu-3", "Warning NoNodes gpuclass/l40s-24q", "Warning UnknownClass namespace/tenant-acme", "Error BadTenantTree namespace/tenant-bolt",
	}
	said := r.operator.finds(append(lasting, "Error HostDriver gpunode/mixed", "Warning RawUse namespace/tenant-acme-dev")...)
	for _, words := range []string{
		"has no IOMMU group => enable VT-d, AMD-Vi or, on arm64, the SMMU", "is on the host's driver nvidia => ", "driverctl set-override 0000:17:00.0 vfio-pci",
		"another device plugin serves amd.com/gpu on this node => stop it", "a unit of mode Passthrough that is 10de:2333; the nodes have 1002:74a1, ",
		"its pods that ask for nvidia.com/A100 (virt-launcher-old-", "could not all start again: cannot have 1 of nvidia.com/A100: GPUBudget ",
		"the parent of namespace tenant-bolt is acmee, which does not exist",
		"kubelet offers 0 of gpuberth.io/l40s-24q, where the agent last reported 4",
	} {
		assert.Contains(t, said, words)
	}

	// The ways out work.
	r.operator.ok("cordon", "mixed", "0000:17:00.0")
	allowA100s(1)
	r.operator.finds(lasting...)

	r.editClass("mi300x", func(spec *v1alpha1.GPUClassSpec) {
		spec.RawUse, spec.Access = v1alpha1.RawUseAllow, v1alpha1.AccessGranted
	})
	r.operator.sees("doctor", "Warning RawUse gpuclass/mi300x", "gets round the grant that it needs")
}

func TestDoctorFindsFaultsOfKubeVirtsSettings(t *testing.T) {
	r := use(t)
	r.RestartBinders("--manage-permitted-host-devices=false")
	r.permit("gpuberth.io/h100", "gpuberth.io/t4-4q")
	kv := rig.KubeVirt()
	r.Get(kv)
	before, config := kv.DeepCopy(), &kv.Spec.Configuration
	t.Cleanup(func() {
		r.Must(client.IgnoreNotFound(r.Client.Delete(context.Background(), kv)))
		before.ResourceVersion = ""
		r.Must(r.Client.Create(context.Background(), before))
	})
	r.Edit(kv, func() {
		config.DeveloperConfiguration.FeatureGates = nil
		config.PermittedHostDevices.PciHostDevices[0].ExternalResourceProvider = false
		config.PermittedHostDevices.MediatedDevices = []virtv1.MediatedHostDevice{{MDEVNameSelector: "T4-4Q", ResourceName: "gpuberth.io/t4-4q", ExternalResourceProvider: true}}
	})
	r.temporarily(r.binderDeployment("kubevirt.namespace=elsewhere"))
	lasting := []string{"Error NotPermitted gpuclass/l40s-24q", "Error OtherPlugin kubevirt/kubevirt", "Error WrongKubeVirtUser kubevirt/kubevirt"}
	said := r.operator.finds(append(lasting, "Error MDevsRemoved kubevirt/kubevirt")...)
	for _, words := range []string{
		`"resourceName":"gpuberth.io/l40s-24q","externalResourceProvider":true`, "virt-handler serves gpuberth.io/h100 itself",
		"T4-4Q on gpu-4 => set spec.configuration.mediatedDevicesConfiguration.enabled to false", "--set kubevirt.namespace=kubevirt",
	} {
		assert.Contains(t, said, words)
	}

	r.Edit(kv, func() {
		config.MediatedDevicesConfiguration = &virtv1.MediatedDevicesConfiguration{Enabled: new(false)}
	})
	r.operator.finds(lasting...)
	r.Edit(kv, func() {
		config.MediatedDevicesConfiguration, config.PermittedHostDevices.MediatedDevices[0].MDEVNameSelector = nil, "GRID T4-4Q"
	})
	r.operator.finds(lasting...)

	r.Delete(kv)
	r.operator.finds("Error KubeVirtMissing kubevirt")
}

func TestDoctorFindsFaultsOfTheInstallation(t *testing.T) {
	r := use(t)
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "gpuberth-pods"}}
	r.Edit(binding, func() { binding.Spec.ValidationActions = []admissionv1.ValidationAction{admissionv1.Audit} })
	defer r.Edit(binding, func() { binding.Spec.ValidationActions = []admissionv1.ValidationAction{admissionv1.Deny} })
	r.temporarily(r.workload("DaemonSet", "agent.nodeSelector.pool=none"))
	binder := r.Binders()[0]
	binder.Kill()
	r.Must(binder.ExpireLease(t.Context()))
	said := r.operator.finds("Error PolicyMissing validatingadmissionpolicy/gpuberth-pods", "Error NoAgent daemonset/gpuberth-agent",
		"Error WebhookUnreachable mutatingwebhookconfiguration/gpuberth", "Error NoLeader lease/gpuberth-binder")
	assert.Contains(t, said, "no agent is ready on gpu-1, gpu-2, gpu-3, gpu-4")
	assert.Contains(t, said, "cannot reach gpuberth's binder")
}

func TestDoctorOnAClusterWithNothingInstalled(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a cluster")
	}
	dir, err := os.MkdirTemp("", "gpuberth-") //nolint:usetesting // The path of t.TempDir may be too long for sockets.
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	bare, err := cluster.Start(t.Context(), dir, cluster.Options{})
	require.NoError(t, err)
	defer bare.Stop()
	operator := user{t, filepath.Join(dir, "kubeconfig")}
	require.NoError(t, cluster.WriteKubeconfig(operator.kubeconfig, bare.Admin))
	assert.Contains(t, operator.run("classes").stderr, "are KubeVirt and gpuberth installed in this cluster?")
	operator.finds("Error CRDMissing crd", "Error KubeVirtMissing kubevirt", "Error PolicyMissing validatingadmissionpolicy/gpuberth-agent",
		"Error WebhookMissing mutatingwebhookconfiguration/gpuberth", "Error WebhookMissing validatingwebhookconfiguration/gpuberth")
}

func TestHoldsThatCannotBeUsedAndObjectsThatCannotBeWrittenAreShown(t *testing.T) {
	r := use(t)
	r.Create(rig.Device(acme, "held", "h100", 2), stopped(rig.VM(acme, "large", rig.NamedDevice("held"), rig.CPU("1000"))))
	r.RefuseWrites(t, bolt, "gpudevices/status")
	r.Create(rig.Device(bolt, "stuck", "h100", 1))

	said := r.operator.finds("Error Unwritable gpudevice/stuck", "Warning Unstartable gpudevices")
	assert.Contains(t, said, "could not write it in namespace tenant-bolt in the last 3 minutes")
	assert.Contains(t, said, "binder.example.com")
	const why = "its VM could not start on node gpu-1, where it is held: the VM needs 1"
	r.operator.sees("why vm/large -n "+acme, "is Stopped: NoFit\n", "a start now would wait: "+why)
	r.operator.sees("nodes gpu-1", why)
}
