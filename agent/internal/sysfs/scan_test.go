package sysfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuberth/gpuberth/api/v1alpha1"
)

// The hosts in test/agent cover what a scan finds. This is about the shortcut that the slow timer takes.
func TestAScanFromKnownUnitsFindsWhatAFreshOneDoes(t *testing.T) {
	root := t.TempDir()
	const gpu, mdev = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0", "4b20d080-1b54-4048-85b3-000000000008"
	const card = "sys/devices/pci0000:00/0000:00:02.0"
	place := func(path string) string {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o700))
		return filepath.Join(root, path)
	}
	for path, text := range map[string]string{
		gpu + "/class": "0x030200", gpu + "/vendor": "0x10de", gpu + "/device": "0x2330", gpu + "/numa_node": "1",
		card + "/class": "0x030200", card + "/vendor": "0x10de", card + "/device": "0x1eb8", card + "/numa_node": "0",
		card + "/mdev_supported_types/nvidia-233/name": "GRID T4-4Q", "dev/vfio/vfio": "", "dev/vfio/7": "", "dev/vfio/8": "",
	} {
		require.NoError(t, os.WriteFile(place(path), []byte(text), 0o600))
	}
	for path, target := range map[string]string{
		pciDevices + "0000:01:00.0": gpu, pciDevices + "0000:00:02.0": card, mdevDevices + mdev: card + "/" + mdev,
		gpu + "/driver": "vfio-pci", gpu + "/iommu_group": iommuGroups + "7", iommuGroups + "7/devices/0000:01:00.0": gpu,
		card + "/" + mdev + "/mdev_type": card + "/mdev_supported_types/nvidia-233", card + "/" + mdev + "/iommu_group": iommuGroups + "8",
	} {
		relative, err := filepath.Rel(filepath.Dir(place(path)), filepath.Join(root, target))
		require.NoError(t, err)
		require.NoError(t, os.Symlink(relative, place(path)))
	}
	h, err := Open(root)
	require.NoError(t, err)
	scan := func(known []Unit) []Unit {
		units, err := h.Scan(nil, known, nil)
		require.NoError(t, err)
		return units
	}

	known := scan(nil)
	require.Len(t, known, 3)
	require.True(t, known[1].Healthy && known[2].Healthy, "%+v", known)
	assert.Equal(t, known, scan(known))

	// Only a scan from scratch wakes a card, and so finds that it is dead. The next does not forget that.
	for file, text := range map[string]string{"power_state": "D3cold\n", "power/runtime_status": "suspended\n", "config": strings.Repeat("\xff", 64)} {
		require.NoError(t, os.WriteFile(place(gpu+"/"+file), []byte(text), 0o600))
	}
	assert.Equal(t, known, scan(known))
	assert.Equal(t, v1alpha1.ReasonNotAnswering, scan(scan(nil))[1].Reason)
	require.NoError(t, os.Remove(place(gpu+"/config")))

	require.NoError(t, os.Remove(place(gpu+"/driver")))
	require.NoError(t, os.Remove(place(mdevDevices+mdev)))
	assert.Equal(t, scan(nil), scan(known))
	assert.Equal(t, v1alpha1.ReasonNoDriver, scan(known)[1].Reason)
}
