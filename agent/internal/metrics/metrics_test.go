package metrics

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSeriesAreSummedSortedAndEscaped(t *testing.T) {
	units := &Family{Name: "units", Help: "Two\nlines, \\ and \".", Labels: []string{"class", "type"}}
	calls := &Family{Name: "calls_total", Help: "Calls.", Labels: []string{"by"}}
	var page Page
	page.Add(units, 1, "b", "VF")
	page.Add(units, 2, "b", "VF")
	page.Add(units, 0, "", "VF")
	page.Add(calls, 7, "a\"} 1\nb\\\xff")
	assert.Equal(t, `# HELP calls_total Calls.
# TYPE calls_total counter
calls_total{by="a\"} 1\nb\\`+"\uFFFD"+`"} 7
# HELP units Two\nlines, \\ and ".
# TYPE units gauge
units{class="",type="VF"} 0
units{class="b",type="VF"} 3
`, string(page.Text()))
}
