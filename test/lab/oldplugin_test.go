//go:build lab

package lab

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuberth/gpuberth/naming"
)

// oldPlugin offers cards as virt-handler does, and NVIDIA's plugin up to v1.4:
// under their IOMMU groups' numbers.
type oldPlugin struct {
	deviceplugin.UnimplementedDevicePluginServer
	resource string
	// addresses holds the cards' addresses by group.
	addresses map[string]string
}

func (p *pool) serveOldPlugin(m *machine, resource string, addresses map[string]string) (stop func()) {
	p.t.Helper()
	const socket = "old.sock"
	dir := m.path("var/lib/kubelet/device-plugins") + "/"
	listener, err := net.Listen("unix", dir+socket)
	p.Must(err)
	server := grpc.NewServer()
	deviceplugin.RegisterDevicePluginServer(server, &oldPlugin{resource: resource, addresses: addresses})
	go func() { _ = server.Serve(listener) }() // It ends only with Stop.
	p.t.Cleanup(server.Stop)

	kubelet, err := grpc.NewClient("unix://"+dir+"kubelet.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	p.Must(err)
	defer kubelet.Close()
	_, err = deviceplugin.NewRegistrationClient(kubelet).Register(p.t.Context(),
		&deviceplugin.RegisterRequest{Version: deviceplugin.Version, Endpoint: socket, ResourceName: resource})
	p.Must(err)
	return server.Stop
}

func (o *oldPlugin) GetDevicePluginOptions(context.Context, *deviceplugin.Empty) (*deviceplugin.DevicePluginOptions, error) {
	return &deviceplugin.DevicePluginOptions{}, nil
}

func (o *oldPlugin) ListAndWatch(_ *deviceplugin.Empty, stream deviceplugin.DevicePlugin_ListAndWatchServer) error {
	var list deviceplugin.ListAndWatchResponse
	for group := range o.addresses {
		list.Devices = append(list.Devices, &deviceplugin.Device{ID: group, Health: deviceplugin.Healthy})
	}
	if err := stream.Send(&list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (o *oldPlugin) Allocate(_ context.Context, request *deviceplugin.AllocateRequest) (*deviceplugin.AllocateResponse, error) {
	nodes, addresses := []string{"vfio"}, []string{}
	for _, group := range request.GetContainerRequests()[0].GetDevicesIds() {
		nodes, addresses = append(nodes, group), append(addresses, o.addresses[group])
	}
	container := &deviceplugin.ContainerAllocateResponse{Envs: map[string]string{naming.PCIEnvVar(o.resource): strings.Join(addresses, ",")}}
	for _, node := range nodes {
		container.Devices = append(container.Devices, &deviceplugin.DeviceSpec{HostPath: "/dev/vfio/" + node, ContainerPath: "/dev/vfio/" + node, Permissions: "mrw"})
	}
	return &deviceplugin.AllocateResponse{ContainerResponses: []*deviceplugin.ContainerAllocateResponse{container}}, nil
}
