package agent_test

import (
	"context"
	"net"
	"path/filepath"
	"slices"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuberth/gpuberth/naming"
)

// foreign is another vendor's device plugin. It registers once, and gives out its first free devices.
type foreign struct {
	pluginapi.UnimplementedDevicePluginServer
	resource string
	ids      []string
}

func (n *node) foreignPlugin(resource string, ids ...string) *grpc.Server {
	n.t.Helper()
	endpoint := "foreign-" + filepath.Base(resource)
	listener, err := net.Listen("unix", filepath.Join(n.dir, "device-plugins", endpoint))
	require.NoError(n.t, err)
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, foreign{resource: resource, ids: ids})
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
	_, err = pluginapi.NewRegistrationClient(n.dial("kubelet.sock")).Register(n.t.Context(),
		&pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: endpoint, ResourceName: resource})
	require.NoError(n.t, err)
	return server
}

// dial connects to a socket in kubelet's directory for plugins.
func (n *node) dial(socket string) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix:"+filepath.Join(n.dir, "device-plugins", socket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (foreign) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{GetPreferredAllocationAvailable: true}, nil
}

func (f foreign) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	response := &pluginapi.ListAndWatchResponse{}
	for _, id := range f.ids {
		response.Devices = append(response.Devices, &pluginapi.Device{ID: id, Health: pluginapi.Healthy})
	}
	if err := stream.Send(response); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (f foreign) GetPreferredAllocation(_ context.Context, request *pluginapi.PreferredAllocationRequest) (*pluginapi.PreferredAllocationResponse, error) {
	asked := request.ContainerRequests[0]
	free := slices.DeleteFunc(slices.Clone(f.ids), func(id string) bool { return !slices.Contains(asked.AvailableDeviceIDs, id) })
	return &pluginapi.PreferredAllocationResponse{
		ContainerResponses: []*pluginapi.ContainerPreferredAllocationResponse{{DeviceIDs: free[:asked.AllocationSize]}},
	}, nil
}

func (f foreign) Allocate(context.Context, *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	return &pluginapi.AllocateResponse{
		ContainerResponses: []*pluginapi.ContainerAllocateResponse{{Envs: map[string]string{naming.PCIEnvVar(f.resource): "foreign"}}},
	}, nil
}
