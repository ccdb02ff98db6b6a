package sysfs

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	creatable    = "ID    : vGPU Name\n1145  : NVIDIA L40S-1B\n1155  : NVIDIA L40S-12Q\n"
	behindSwitch = "../../../devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:08.0/0000:1b:00.0"
	behindVMD    = "../../../devices/pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0/10000:e1:00.0"
)

func TestParseVGPUTypes(t *testing.T) {
	assert.Equal(t, map[uint32]string{1145: "NVIDIA L40S-1B", 1155: "NVIDIA L40S-12Q"}, parseVGPUTypes(creatable))
	assert.Empty(t, parseVGPUTypes("ID    : vGPU Name\n"))
	assert.Equal(t, map[uint32]string{7: "GRID A: B"}, parseVGPUTypes("0 : none\n-1 : x\n5 :\n\t7:GRID  A: B\r\n"))
}

func TestParseUpstream(t *testing.T) {
	assert.Equal(t, []string{"pci0000:16", "0000:16:02.0", "0000:17:00.0", "0000:18:08.0"}, parseUpstream(behindSwitch))
	assert.Equal(t, []string{"pci0000:00", "0000:00:0e.0", "pci10000:e0", "10000:e0:06.0"}, parseUpstream(behindVMD))
	assert.Equal(t, []string{"pci0008:00"}, parseUpstream("../../../devices/platform/14100000.pcie/pci0008:00/0008:00:00.0"))
	assert.Empty(t, parseUpstream("../../../devices/virtual/mtty/mtty"))
	assert.False(t, isAddress("0000:00:02.0:pcie001"))
}

func FuzzParseNumbers(f *testing.F) {
	for _, seed := range []string{"0x10de\n", "0x030200\n", "0x1000000", "-1\n", "1157\n", "", "0x", "2147483648", "+1", "1_0", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		digits := strings.TrimLeft(strings.ToLower(strings.TrimPrefix(strings.TrimSpace(text), "0x")), "0")
		if id, err := parseID(text); err == nil {
			require.Equal(t, digits, strings.TrimLeft(fmt.Sprintf("%x", id), "0"))
			require.Less(t, id, uint32(1<<16))
		}
		if class, err := parseClass(text); err == nil {
			require.Less(t, class, uint32(1<<24))
		}
		if number, err := parseNumber(text); err == nil {
			require.Equal(t, digits, strings.TrimLeft(fmt.Sprint(number), "0"))
			require.GreaterOrEqual(t, number, int32(0))
		}
	})
}

func FuzzParseVGPUTypes(f *testing.F) {
	for _, seed := range []string{creatable, "", ":", "1:\xff\n1:b", "99999999999 : big", "1155  : NVIDIA L4"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		types := parseVGPUTypes(text)
		var again strings.Builder
		for id, name := range types {
			require.True(t, id != 0 && name != "" && utf8.ValidString(name), "%d: %q", id, name)
			fmt.Fprintf(&again, "%-6d: %s\n", id, name)
		}
		require.Equal(t, types, parseVGPUTypes(again.String()))
	})
}

func FuzzParseUpstream(f *testing.F) {
	for _, seed := range []string{behindSwitch, behindVMD, "", "/", "0000:00:02.0:pcie001/x", "pci:/:::::::/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, path string) {
		upstream := parseUpstream(path)
		for _, element := range upstream {
			require.Contains(t, path, element+"/")
		}
		require.Equal(t, upstream, parseUpstream(strings.Join(upstream, "/")+"/device"))
	})
}
