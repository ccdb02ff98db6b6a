package nodes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuberth/gpuberth/internal/cli/display"
)

const unitsPerLine = 16

// look is how a state is drawn.
type look struct {
	state  State
	symbol string
	colour display.Colour
	words  string
}

// looks has each state that is counted, in the order of the drawing.
var looks = []look{
	{InUse, "#", display.Blue, "in use"},
	{Held, "H", display.Yellow, "held"},
	{Free, " ", display.Green, "free"},
	{Unavailable, "-", display.Dim, "unavailable"},
	{Cordoned, "C", display.Magenta, "cordoned"},
	{Faulty, "X", display.Red, "faulty"},
	{Unmatched, "?", display.Dim, "in no class"},
}

func box(state State) display.Text {
	if i := slices.IndexFunc(looks, func(l look) bool { return l.state == state }); i >= 0 {
		return looks[i].colour.Of("[" + looks[i].symbol + "]")
	}
	return display.Join("   ")
}

// Draw shows a box for each unit, and below the boxes who has them and what is wrong.
func (r *Report) Draw(page *display.Page) {
	if len(r.Nodes) == 0 {
		page.Line("No node reports a GPU. `kubectl gpuberth doctor` may say why.")
		return
	}
	for _, node := range r.Nodes {
		page.Gap()
		if node.Status == ready {
			page.Line(display.Bold.Of(node.Name))
		} else {
			page.Line(display.Bold.Of(node.Name), "  ", display.Red.Of(node.Status))
		}
		drawn := false
		for _, class := range node.Classes {
			drawn = class.draw(page, r.Wide) || drawn
		}
		if !drawn {
			page.Line("  no units")
		}
	}
	page.Gap()
	page.Line(display.Dim.Of("Boxes are sorted by state. A hold is a count: any idle unit may be the one that its VM gets."))
}

func (c *Class) draw(page *display.Page, wide bool) (drawn bool) {
	var boxes []any
	var counts []string
	for _, l := range looks {
		if n := c.Counts[l.state]; n > 0 {
			boxes = append(boxes, slices.Repeat([]any{box(l.state)}, int(n))...)
			counts = append(counts, fmt.Sprintf("%d %s", n, l.words))
		}
	}
	details := c.details(wide)
	if len(boxes)+len(details) == 0 {
		return false
	}
	rows := []display.Row{{cmp.Or(c.Name, "(no class)"), "", strings.Join(counts, ", ")}}
	for i, line := range slices.Collect(slices.Chunk(boxes, unitsPerLine)) {
		if i > 0 {
			rows = append(rows, display.Row{"", ""})
		}
		rows[i][1] = display.Join(line...)
	}
	page.Table("  ", rows)
	page.Table("    ", details)
	if c.Message != "" {
		page.Line("    ", c.Message)
	}
	return true
}

func (c *Class) details(wide bool) (rows []display.Row) {
	add := func(state State) {
		for _, u := range c.Units {
			if u.State == state && (u.ID != "" || u.UsedBy != nil) {
				rows = append(rows, display.Row{display.Join(box(state), " ", cmp.Or(u.ID, "another plugin's")), u.remark(wide)})
			}
		}
	}
	for _, l := range looks {
		add(l.state)
		if l.state != Held {
			continue
		}
		for _, hold := range c.Holds {
			who := hold.Namespace + " gpudevice/" + hold.Device
			if hold.VM != "" {
				who += ", for vm/" + hold.VM
			}
			rows = append(rows, display.Row{display.Join(box(Held), " any ", hold.Count), who})
		}
	}
	if wide {
		add(Idle)
		add(Inactive)
	}
	return rows
}

func (u *Unit) remark(wide bool) string {
	var parts []string
	if wide || u.State == Unmatched {
		parts = append(parts, cmp.Or(u.Profile, u.Model))
	}
	switch {
	case u.State == Idle:
		parts = append(parts, "idle")
	case u.UsedBy != nil && u.UsedBy.VM != "":
		parts = append(parts, u.UsedBy.Namespace+" vm/"+u.UsedBy.VM)
	case u.UsedBy != nil:
		parts = append(parts, u.UsedBy.Namespace+" pod/"+u.UsedBy.Pod)
	}
	switch {
	case u.State == Cordoned && (u.Reason == "" || u.Reason == string(Cordoned)):
		parts = append(parts, "cordoned")
	case u.Reason != "":
		parts = append(parts, u.Reason+": "+u.Message)
	default:
		parts = append(parts, u.Message)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}
