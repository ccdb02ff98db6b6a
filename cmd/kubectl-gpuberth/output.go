package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/gpuberth/gpuberth/internal/plan"
)

var formats = map[string]func(stdout, stderr io.Writer, o *plan.Outcome) error{
	"table": writeTables,
	"json": func(stdout, stderr io.Writer, o *plan.Outcome) error {
		writeUnshown(stderr, o)
		text, err := json.MarshalIndent(o, "", "  ")
		if err == nil {
			_, err = fmt.Fprintln(stdout, escapeJSON(string(text)))
		}
		return err
	},
	"yaml": func(stdout, stderr io.Writer, o *plan.Outcome) error {
		writeUnshown(stderr, o)
		text, err := yaml.Marshal(o)
		if err == nil {
			_, err = stdout.Write(text)
		}
		return err
	},
}

// printable escapes whatever could move the cursor, end a cell or reorder the line.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// escapeJSON escapes the controls that JSON allows in a string, and some terminals obey.
func escapeJSON(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.String()
}

// printableLines indents all lines but the first, so that none can pass for a message of its own.
func printableLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.TrimSpace(line))
	}
	return strings.Join(lines, "\n  ")
}

func nameOf(start plan.Start) string {
	if start.Kind == "Pod" {
		return "pod/" + start.Name
	}
	return "vmi/" + start.Name
}

func stateOf(start plan.Start) string {
	switch {
	case start.Refused:
		return "Refused"
	case start.Reason != "":
		return "Waiting"
	}
	return "Starting"
}

// writeUnshown gives the reasons that JSON has no key for: those that are on no device.
func writeUnshown(stderr io.Writer, o *plan.Outcome) {
	shown := sets.Set[[3]string]{}
	for _, d := range o.Devices {
		shown.Insert([3]string{d.Namespace, d.Reason, d.Message})
	}
	for _, start := range o.Starts {
		if start.Refused || start.Reason != "" && !shown.Has([3]string{start.Namespace, start.Reason, start.Message}) {
			fmt.Fprintln(stderr, printable(fmt.Sprintf("%s: %s in %s: %s: %s",
				strings.ToLower(stateOf(start)), nameOf(start), start.Namespace, start.Reason, start.Message)))
		}
	}
}

// table has its messages below it, where their length does no harm.
type table struct {
	header         string
	rows, messages []string
}

func (t *table) add(subject, message string, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
	}
	t.rows = append(t.rows, strings.Join(texts, "\t"))
	if message != "" {
		t.messages = append(t.messages, "  "+printable(subject+": "+message))
	}
}

func writeTables(stdout, _ io.Writer, o *plan.Outcome) error {
	devices := table{header: "NAMESPACE\tDEVICE\tCLASS\tCOUNT\tPHASE\tNODE\tVMI\tREASON\tWAS"}
	shown := sets.Set[[2]string]{}
	for _, d := range o.Devices {
		devices.add(d.Namespace+"/"+d.Name, d.Message, d.Namespace, d.Name, d.Class, d.Count, d.Phase, d.NodeName, d.VMI, d.Reason, change(d))
		shown.Insert([2]string{d.Namespace, d.Message})
	}
	for _, d := range o.Deleted {
		devices.add("", "", d.Namespace, d.Name, d.Class, d.Count, "(deleted)", "", "", "", place(d))
	}
	starts := table{header: "NAMESPACE\tSTART\tSTATE\tNODE\tREASON"}
	for _, s := range o.Starts {
		if !s.Refused && shown.Has([2]string{s.Namespace, s.Message}) {
			s.Message = ""
		}
		starts.add(s.Namespace+"/"+s.Name, s.Message, s.Namespace, nameOf(s), stateOf(s), s.NodeName, s.Reason)
	}
	evictions := table{header: "NAMESPACE\tEVICTED"}
	for _, e := range o.Evictions {
		evictions.add("", "", e.Namespace, "vmi/"+e.Name)
	}
	classes := table{header: "CLASS\tFREE\tMAX-PER-NODE\tREASON"}
	for _, c := range o.Classes {
		classes.add(c.Name, c.Message, c.Name, c.Free, c.MaxFreePerNode, c.Reason)
	}

	var sections []string
	for _, t := range []table{devices, starts, evictions, classes} {
		if len(t.rows) > 0 {
			sections = append(sections, strings.Join(append(append([]string{t.header}, t.rows...), t.messages...), "\n")+"\n")
		}
	}
	buffered := bufio.NewWriter(stdout)
	columns := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(columns, cmp.Or(strings.Join(sections, "\n"), "Nothing to plan: no classes, no devices and no VM that asks for one.\n"))
	return cmp.Or(err, columns.Flush(), buffered.Flush())
}

func place(d plan.Device) string {
	if d.NodeName == "" {
		return string(d.Phase)
	}
	return string(d.Phase) + " on " + d.NodeName
}

// change says what a device was before, if the plan changes it.
func change(d plan.Device) string {
	switch {
	case d.Was == nil:
		return "(new)"
	case place(*d.Was) == place(d) && d.Was.VMI == d.VMI:
		return ""
	}
	return place(*d.Was)
}
