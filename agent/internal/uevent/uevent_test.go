package uevent

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Spaces stand for the zero bytes.
var messages = map[string]bool{
	"bind@/devices/pci0000:80/0000:81:00.0 ACTION=bind DEVPATH=/devices/pci0000:80/0000:81:00.0 SUBSYSTEM=pci DRIVER=vfio-pci SEQNUM=9 ": true,
	"add@/devices/virtual/mtty/mtty/83b8f4f2-509f-382f-3c1e-e6bfe0fa1001 ACTION=add SUBSYSTEM=mdev ":                                     true,
	"remove@/devices/virtual/vfio/12 ACTION=remove SUBSYSTEM=vfio DEVNAME=vfio/12":                                                       true,
	"add@/module/vfio_iommu_type1 ACTION=add SUBSYSTEM=module ":                                                                          true,
	"add@/devices/virtual/net/veth1 ACTION=add SUBSYSTEM=net INTERFACE=veth1 ":                                                           false,
	"add@/devices/pci0000:00/pci_bus/0000:01 SUBSYSTEM=pci_bus ":                                                                         false,
	"change@/devices/virtual/block/loop0 NAME=SUBSYSTEM=pci SUBSYSTEM=block ":                                                            false,
	"libudev SUBSYSTEM=pci ": false,
	"add@/devices":           false,
	"":                       false,
}

func message(text string) []byte { return []byte(strings.ReplaceAll(text, " ", "\x00")) }

func TestOnlyEventsThatMayConcernAGPUCount(t *testing.T) {
	for text, want := range messages {
		assert.Equal(t, want, concernsGPUs(message(text)), text)
	}
}

func FuzzConcernsGPUs(f *testing.F) {
	for text := range messages {
		f.Add(message(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if concernsGPUs(data) {
			require.True(t, bytes.Contains(data, []byte("\x00SUBSYSTEM=")))
			require.True(t, concernsGPUs(append(bytes.Clone(data), "\x00SUBSYSTEM=net"...)), "later fields change nothing")
		}
	})
}
