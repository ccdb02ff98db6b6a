package nvml

import (
	"encoding/binary"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// These follow the immediate action that NVIDIA's XID catalog gives each code.
var (
	// harmlessXIDs leave the card fit for the next VM.
	harmlessXIDs = slices.Concat(
		// Restart the application.
		[]uint64{
			8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 94,
			96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139,
		},
		// Ignore it.
		[]uint64{14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161},
		// The clean-up after another error, a guest's driver that does not suit the host's, and restart the VM.
		[]uint64{45, 78, 151},
		// News of power smoothing, and details that accompany XID 48.
		[]uint64{162, 163, 164, 165, 171, 172},
	)
	// fatalXIDs need a reset, a reboot or a repair.
	fatalXIDs = []uint64{46, 48, 54, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 150, 155, 156, 158, 167, 169}
)

// isFault judges an XID. For some, such as NVLink's from 144, the catalog's action depends on details that NVML leaves
// out, and others are newer than the lists. Those are faults unless the driver says that the card needs no reset.
func (p probe) isFault(device nvml.Device, xid uint64) bool {
	if slices.Contains(harmlessXIDs, xid) {
		return false
	}
	if slices.Contains(fatalXIDs, xid) {
		return true
	}
	needed, known := p.needsReset(device)
	return needed || !known
}

// needsReset asks for the card's recovery action, which only recent drivers have.
func (p probe) needsReset(device nvml.Device) (needed, known bool) {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if !p.has("nvmlDeviceGetFieldValues") || device.GetFieldValues(fields) != nvml.SUCCESS || nvml.Return(fields[0].NvmlReturn) != nvml.SUCCESS {
		return false, false
	}
	action := nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:]))
	return !slices.Contains([]nvml.DeviceGpuRecoveryAction{
		nvml.GPU_RECOVERY_ACTION_NONE, nvml.GPU_RECOVERY_ACTION_DRAIN_P2P, nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN,
	}, action), true
}
