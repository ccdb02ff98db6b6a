package kubelet

import (
	"context"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

var errRateLimited = status.Error(codes.ResourceExhausted, "rejected by rate limit")

type lister struct {
	podresources.UnimplementedPodResourcesListerServer
	k       *Kubelet
	limiter *rate.Limiter
}

func newLister(k *Kubelet) lister {
	return lister{k: k, limiter: rate.NewLimiter(100, 10)}
}

func (l lister) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	if !l.limiter.Allow() {
		return nil, errRateLimited
	}
	l.k.mu.Lock()
	defer l.k.mu.Unlock()
	response := &podresources.ListPodResourcesResponse{}
	if l.k.hidePods {
		return response, nil
	}
	// A real node always has one pod with no devices: the agent's.
	response.PodResources = []*podresources.PodResources{{Namespace: "gpuberth-system", Name: "gpuberth-agent-x7k2p"}}
	for key, pod := range l.k.pods {
		container := &podresources.ContainerResources{Name: "compute"}
		for name, ids := range pod.Devices {
			for _, id := range ids {
				container.Devices = append(container.Devices, &podresources.ContainerDevices{ResourceName: name, DeviceIds: []string{id}})
			}
		}
		for name, devices := range pod.claims {
			container.DynamicResources = append(container.DynamicResources, dynamicResource(key.namespace, name, devices))
		}
		response.PodResources = append(response.PodResources, &podresources.PodResources{
			Namespace: key.namespace, Name: key.name, Containers: []*podresources.ContainerResources{container},
		})
	}
	return response, nil
}

// dynamicResource gives each device the CDI names of the earlier ones too, as kubelet does.
func dynamicResource(namespace, name string, devices []ClaimedDevice) *podresources.DynamicResource {
	claim := &podresources.DynamicResource{ClaimNamespace: namespace, ClaimName: name}
	var soFar []*podresources.CDIDevice
	for _, device := range devices {
		if device.CDI != "" {
			soFar = append(soFar, &podresources.CDIDevice{Name: device.CDI})
		}
		claim.ClaimResources = append(claim.ClaimResources,
			&podresources.ClaimResource{DriverName: device.Driver, PoolName: "node", DeviceName: device.Name, CdiDevices: soFar})
	}
	return claim
}

// GetAllocatableResources gives the healthy devices, used or not, but for those whose topology is present and empty.
func (l lister) GetAllocatableResources(context.Context, *podresources.AllocatableResourcesRequest) (*podresources.AllocatableResourcesResponse, error) {
	if !l.limiter.Allow() {
		return nil, errRateLimited
	}
	l.k.mu.Lock()
	defer l.k.mu.Unlock()
	response := &podresources.AllocatableResourcesResponse{}
	for name, r := range l.k.resources {
		for _, id := range r.healthy() {
			devices := &podresources.ContainerDevices{ResourceName: name, DeviceIds: []string{id}}
			if topology := r.devices[id].Topology; topology != nil {
				if len(topology.Nodes) == 0 {
					continue
				}
				devices.Topology = &podresources.TopologyInfo{Nodes: []*podresources.NUMANode{{ID: topology.Nodes[0].ID}}}
			}
			response.Devices = append(response.Devices, devices)
		}
	}
	return response, nil
}
