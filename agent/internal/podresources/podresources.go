// Package podresources asks kubelet which devices are allocatable and which pods have
// them. It imports only api from this module.
package podresources

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

const (
	timeout = 5 * time.Second
	// warmUp is how long a restarted kubelet may take to learn its pods and hear from its plugins.
	// Until then its silence about a device does not mean that the device is free.
	warmUp = 30 * time.Second
	// A node with thousands of devices exceeds gRPC's default.
	maxMessage = 16 << 20
)

// Use is a device that a pod has.
type Use struct {
	Resource, ID string
	Pod          v1alpha1.PodReference
}

// View is what kubelet knows.
type View struct {
	// Uses keep their order from one view to the next.
	Uses []Use
	// Allocatable holds the IDs of the healthy devices, used or not, by resource name.
	Allocatable map[string][]string
}

// Client reads one kubelet's view. It is not for concurrent use.
type Client struct {
	path string
	conn *grpc.ClientConn
	// socket tells one run of kubelet from the next.
	socket os.FileInfo

	last View
	// unconfirmed is what an earlier run of kubelet said, and the present one has not spoken of yet.
	unconfirmed      View
	unconfirmedUntil time.Time
}

// New returns a client of the kubelet whose root directory is given.
func New(kubeletDir string) *Client {
	return &Client{path: filepath.Join(kubeletDir, "pod-resources", "kubelet.sock")}
}

// Close drops the connection. The next Read makes another.
func (c *Client) Close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

// Read returns kubelet's view. With an error it returns the last view that it had.
// ours names the resources that the caller serves itself, and so needs no reminder of.
func (c *Client) Read(ctx context.Context, ours func(resource string) bool) (View, error) {
	socket, view, err := c.ask(ctx)
	if err != nil {
		// gRPC would wait ever longer before it reconnected.
		c.Close()
		return c.last, fmt.Errorf("asking kubelet which devices are in use: %w", err)
	}
	if !sameSocket(socket, c.socket) {
		c.socket, c.unconfirmed, c.unconfirmedUntil = socket, c.last, time.Now().Add(warmUp)
	}
	if time.Now().After(c.unconfirmedUntil) {
		c.unconfirmed = View{}
	}
	c.last = c.withUnconfirmed(view, ours)
	return c.last, nil
}

func sameSocket(a, b os.FileInfo) bool {
	return b != nil && os.SameFile(a, b) && a.ModTime().Equal(b.ModTime())
}

func (c *Client) withUnconfirmed(view View, ours func(string) bool) View {
	// kubelet learns all its pods at once, so one that is back vouches for the absence of the others.
	if slices.ContainsFunc(c.unconfirmed.Uses, func(use Use) bool { return slices.Contains(view.Uses, use) }) {
		c.unconfirmed.Uses = nil
	}
	view.Uses = append(view.Uses, c.unconfirmed.Uses...)
	silent := map[string][]string{}
	for resource, ids := range c.unconfirmed.Allocatable {
		if len(view.Allocatable[resource]) == 0 && !ours(resource) {
			view.Allocatable[resource], silent[resource] = ids, ids
		}
	}
	c.unconfirmed.Allocatable = silent
	return view
}

// UsesChanged reports whether pods have other devices than at the last Read, or that cannot be told.
// It costs a fraction of Read, which also lists KubeVirt's thousands of devices.
func (c *Client) UsesChanged(ctx context.Context) bool {
	if c.conn == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	uses, err := c.uses(ctx)
	return err != nil || !slices.Equal(uses, c.last.Uses)
}

func (c *Client) ask(ctx context.Context) (os.FileInfo, View, error) {
	socket, err := os.Stat(c.path)
	if err != nil {
		return nil, View{}, err
	}
	if c.conn == nil || !sameSocket(socket, c.socket) {
		c.Close()
		c.conn, err = grpc.NewClient("unix:"+c.path, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)))
		if err != nil {
			return nil, View{}, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var view View
	if view.Allocatable, err = c.allocatable(ctx); err != nil {
		return nil, View{}, err
	}
	// The pods come last, so as not to miss a device that a plugin gave out just before it exited.
	if view.Uses, err = c.uses(ctx); err != nil {
		return nil, View{}, err
	}
	if after, err := os.Stat(c.path); err != nil || !sameSocket(after, socket) {
		return nil, View{}, fmt.Errorf("%s was replaced meanwhile", c.path)
	}
	return socket, view, nil
}

func (c *Client) allocatable(ctx context.Context) (map[string][]string, error) {
	response, err := api.NewPodResourcesListerClient(c.conn).GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{})
	ids := map[string][]string{}
	for _, devices := range response.GetDevices() {
		ids[devices.ResourceName] = append(ids[devices.ResourceName], devices.DeviceIds...)
	}
	return ids, err
}

func (c *Client) uses(ctx context.Context) ([]Use, error) {
	response, err := api.NewPodResourcesListerClient(c.conn).List(ctx, &api.ListPodResourcesRequest{})
	var uses []Use
	for _, pod := range response.GetPodResources() {
		for _, container := range pod.Containers {
			for _, devices := range container.Devices {
				for _, id := range devices.DeviceIds {
					uses = append(uses, Use{devices.ResourceName, id, v1alpha1.PodReference{Namespace: pod.Namespace, Pod: pod.Name}})
				}
			}
		}
	}
	// kubelet's order varies from call to call.
	slices.SortFunc(uses, func(a, b Use) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(a.Pod.Pod, b.Pod.Pod))
	})
	return uses, err
}
