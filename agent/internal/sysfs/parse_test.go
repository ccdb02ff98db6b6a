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

func FuzzParseLink(f *testing.F) {
	for _, seed := range []string{"16\n", "255", "DLP 1\nTOTAL_ERR_FATAL 3\n", "TOTAL_ERR_NONFATAL 18446744073709551615", "TOTAL_ERR_ -1", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lanes, _ := parseLanes(text)
		require.True(t, 0 <= lanes && lanes <= 32, lanes)
		total := parseErrorTotal(text)
		require.GreaterOrEqual(t, total+total, total)
		require.Equal(t, total, parseErrorTotal(fmt.Sprintf("Undefined 9\nTOTAL_ERR_FATAL %d\n", total)))
	})
}

func FuzzParseFirmware(f *testing.F) {
	for _, seed := range []string{
		"0x00000000bdf83000 0x00000000bdf84fff direct\n0x0 0x1 msi\n", "0x0 0x1 direct-relaxable", "0xe0000000 0xefffffff 0x40200\n0x0 0x0 0x0",
		"e0000000-efffffff : 0000:b3:00.0\n  e0000000-e02fffff : efifb\n", "0-0 : BOOTFB\xff\n 0-0 : 0000:01:00.0", " : ", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		require.Empty(t, parseDirectRegion(strings.ReplaceAll(text, "direct", "direct-relaxable")))
		require.NotEmpty(t, parseDirectRegion(text+"\n0x1 0x2 direct\n"))
		for _, bar := range parseBARs(text) {
			require.False(t, bar.overlaps(span{}), "an address that is hidden overlaps nothing")
		}
		for _, kept := range parseFramebuffers(strings.SplitSeq(text, "\n")) {
			require.True(t, utf8.ValidString(kept.name))
			for _, function := range kept.functions {
				require.True(t, isAddress(function) && strings.Contains(text, function), function)
			}
		}
	})
}

func FuzzIsAnswer(f *testing.F) {
	for _, seed := range []string{"\xde\x10\x30\x23\x06\x00\x10\x00\xa1\x00\x02\x03", "\xff\xff\xff\xff\xff", "\x01\x00", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		require.True(t, isAnswer("\xde\x10"+rest))
		require.Equal(t, rest == "" || strings.ReplaceAll(rest, "\xff", "") != "", isAnswer("\xff\xff\xff\xff"+rest))
	})
}

func FuzzIsPodCgroup(f *testing.F) {
	for _, seed := range []string{"0::/system.slice/libvirtd.service\n", "0::/pod", "0::/podman/x", "12:cpu:/../pod0f3c9a52/x\n", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		require.True(t, isPodCgroup(text+"/pod0f3c9a52-7d1e/container"))
		require.False(t, isPodCgroup(strings.ReplaceAll(text, "pod", "vm")))
	})
}
