package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	spare = `    metadata: {annotations: {gpuberth.io/preemptible: "true"}}`
	lends = `    metadata: {annotations: {gpuberth.io/hold: "true", gpuberth.io/lend-to: "*"}}`
)

// borrower is a preemptible VMI that runs on n1.
func borrower(meta, annotations string) string {
	return instance(fmt.Sprintf(`%s, annotations: {gpuberth.io/preemptible: "true", %s}`, meta, annotations), guest("", one), "phase: Running, nodeName: n1")
}

func TestLending(t *testing.T) {
	idle := device("a/owner-gpu-0"+ownedBy("VirtualMachine", "owner"), 1, "nodeName: n1")
	play(t, scenario{
		name:  "a borrower runs on what is lent, and reduces nothing that is free",
		input: lines{h100, node("n1", 2), idle, machine("a/owner", "Halted", guest("", one), lends), machine("b/m", "Always", guest("", one, one), spare)},
		want:  lines{"a/owner-gpu-0 Bound n1", "b/m-gpu-0 Attached n1", "h100 1/1"},
	}, scenario{
		name: "the owner starts, and the borrower's restart waits",
		input: lines{h100, node("n1", 1), idle, machine("a/owner", "Always", guest("", one), lends),
			machine("b/m", "Always", guest("", one), spare), borrower("b/m", "")},
		want: lines{"a/owner-gpu-0 Attached n1", "b/m-gpu-1 Pending NoCapacity", "h100 0/0", "evict b/m"},
	}, scenario{
		name: "or goes elsewhere",
		input: lines{h100, node("n1", 1), node("n2", 1), idle, machine("a/owner", "Always", guest("", one), lends),
			machine("b/m", "Always", guest("", one), spare), borrower("b/m", "")},
		want: lines{"a/owner-gpu-0 Attached n1", "b/m-gpu-1 Attached n2", "h100 1/1", "evict b/m"},
	}, scenario{
		name: "a borrowed device has a VMI, named or not",
		input: lines{h100, node("n1", 3), device("b/x", 2, "phase: Bound, nodeName: n1, borrowed: true"),
			machine("a/one", "Always", guest("", one), spare), machine("a/two", "Always", guest("", one, one), spare)},
		want:   lines{"a/one-gpu-0 Attached n1", "a/two-gpu-0 Pending NoCapacity", "b/x Attached n1", "h100 3/3"},
		stderr: lines{"are taken to exist: b/x"},
	}, scenario{
		name: "the youngest goes, and with no VM stays down",
		input: lines{h100, node("n1", 2), machine("a/m", "Always", guest("", one)),
			borrower("b/old, creationTimestamp: 2020-01-01T00:00:00Z", ""), borrower("b/new, creationTimestamp: 2021-01-01T00:00:00Z", "")},
		want: lines{"a/m-gpu-0 Attached n1", "b/old-gpu-0 Attached n1", "h100 1/1", "evict b/new"},
	})
	table := execute(documents(h100, node("n1", 2), machine("a/m", "Always", guest("", one)), borrower("b/x", ""), borrower("b/yy", "")), "-f", "-").stdout
	assert.Regexp(t, `b +x-gpu-0 +h100 +1 +Attached \(borrowed\) +n1`, table)
	assert.Regexp(t, `b +vmi/yy +Reclaimed\n +b/yy: this preemptible VM was stopped for a guaranteed VM in another namespace`, table)
	assert.NotContains(t, table, "Waiting")
}

func TestWindows(t *testing.T) {
	input := lines{h100, node("n1", 3), object("GPUWindow", "night", `spec: {hours: "22:00-06:00", timeZone: Europe/Berlin}`)}
	for _, name := range []string{"x", "yy", "z"} {
		input = append(input, borrower("b/"+name, `gpuberth.io/disruption-group: g, gpuberth.io/max-unavailable: "50%"`))
	}
	play(t, scenario{
		name: "open", input: input, args: lines{"--at", "2026-01-05T04:59:59Z"},
		want: lines{"b/x-gpu-0 Attached n1", "b/yy-gpu-0 Attached n1", "b/z-gpu-0 Attached n1", "h100 3/3"},
	}, scenario{
		name: "one round", input: input, args: lines{"--at", "2026-01-05T05:10:00Z"},
		want: lines{"b/x-gpu-0 Attached n1", "h100 3/3", "evict b/yy", "evict b/z"},
	}, scenario{
		name: "the deadline", input: input, args: lines{"--at", "2026-01-05T05:30:00Z"},
		want: lines{"h100 3/3", "evict b/x", "evict b/yy", "evict b/z"},
	}, scenario{
		name: "closed to a new VM", input: append(input[:3:3], machine("b/m", "Always", guest("", one), spare)), args: lines{"--at", "2026-01-05T12:00:00Z"},
		want: lines{"b/m-gpu-0 Pending WindowClosed", "h100 3/3"},
	})
	for spec, cause := range map[string]string{
		`hours: "1:0-0:0"`:                           "hours must be two times of day",
		`hours: "1:00-2:00", timeZone: Mars/Olympus`: "timeZone must be a name in the IANA database",
		`hours: "1:00-2:00", days: [Mo]`:             "a day must be Mon",
	} {
		got := execute(object("GPUWindow", "w", "spec: {"+spec+"}"), "-f", "-")
		assert.Equal(t, 1, got.code, spec)
		assert.Contains(t, got.stderr, cause)
	}
}

func TestEarmarks(t *testing.T) {
	input := lines{h100, node("n1", 2), instance("a/v", guest("", one), "phase: Running, nodeName: n1"),
		device("b/large, creationTimestamp: 2020-01-01T00:00:00Z", 2), device("c/small", 1)}
	play(t, scenario{
		name: "on", input: input,
		want: lines{"a/v-gpu-0 Attached n1", "b/large Pending NoCapacity", "c/small Pending NoCapacity", "h100 0/0"},
	}, scenario{
		name: "off", input: input, args: lines{"--earmark-after", "0"},
		want: lines{"a/v-gpu-0 Attached n1", "b/large Pending NoCapacity", "c/small Bound n1", "h100 0/0"},
	})
	assert.Regexp(t, `large +h100 +2 +Pending +n1 \(earmarked\)`, execute(documents(input...), "-f", "-").stdout)
}
