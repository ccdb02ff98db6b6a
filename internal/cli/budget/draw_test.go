package budget

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuberth/gpuberth/internal/cli/display"
)

func TestABarIsEmptyOrFullOnlyWhenTheBudgetIs(t *testing.T) {
	limit := func(used, most int64) Limit { return Limit{Key: "total", Used: &used, Limit: most} }
	report := Report{Tenants: []Tenant{
		{Namespace: "acme", Budgets: []Budget{
			{Name: "a", Limits: []Limit{limit(0, 1000), limit(1, 1000), limit(999, 1000)}},
			{Name: "b", Limits: []Limit{limit(0, 0), limit(5, 4), {Key: "memory", Limit: 1 << 60}}},
		}},
		{Namespace: "loop", Message: "BadTenantTree: a cycle"},
	}}
	var page display.Page
	report.Draw(&page)
	assert.Equal(t, `TENANT  LIMIT       USE
acme    total (a)   ░░░░░░░░░░░░░░░░░░░░  0 of 1000
        total (a)   █░░░░░░░░░░░░░░░░░░░  1 of 1000
        total (a)   ███████████████████░  999 of 1000
        total (b)   ████████████████████  0 of 0, full
        total (b)   ████████████████████  5 of 4, over
        memory (b)  ????????????????????  ? of 1Ei
loop    none here   -
        -           BadTenantTree: a cycle
`, page.String())
}
