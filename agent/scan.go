package agent

import (
	"context"
	"time"

	"github.com/gpuberth/gpuberth/agent/internal/nvml"
	"github.com/gpuberth/gpuberth/agent/internal/sysfs"
	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// nvmlLimit is how long Scan waits for NVML before it goes on without.
const nvmlLimit = 15 * time.Second

// Scan reads a host once, with no cluster and no kubelet. It returns what the host's GPUNode would
// show under these classes, which must be valid. The node's labels are unknown, so every class applies.
func Scan(ctx context.Context, hostRoot string, gpuClasses []*v1alpha1.GPUClass) (v1alpha1.GPUNodeStatus, error) {
	host, err := sysfs.Open(hostRoot)
	if err != nil {
		return v1alpha1.GPUNodeStatus{}, err
	}
	classes := classesAnywhere(gpuClasses)
	found, err := host.Scan(namedIDs(classes), nil)
	if err != nil {
		return v1alpha1.GPUNodeStatus{}, err
	}
	units := newUnits(found)
	report := nvml.Describe(ctx, hostRoot, nvmlRequest(units, nil).Describe, nvmlLimit)
	describe(units, report, map[string]string{})
	failed := faults{}
	failed.record(report.Faults, nil)
	failed.withhold(units)
	classify(units, classes)
	return newStatus(units), nil
}
