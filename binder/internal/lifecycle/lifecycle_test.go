package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRetryGivesUpOnlyOnAnErrorThatPersists(t *testing.T) {
	for name, c := range map[string]struct {
		try   func(elapsed time.Duration) error
		fails string
		takes time.Duration
	}{
		"the same error": {func(time.Duration) error { return errors.New("forbidden") }, "forbidden", 61 * time.Second},
		"a final error":  {func(time.Duration) error { return finalError{errors.New("elsewhere")} }, "elsewhere", 0},
		"slow progress": {func(elapsed time.Duration) error {
			if left := 6 - elapsed/(30*time.Second); left > 0 {
				return fmt.Errorf("%d pods have not stopped", left)
			}
			return nil
		}, "<nil>", 3 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				err := retry(t.Context(), func(context.Context) error { return c.try(time.Since(start)) })
				assert.Equal(t, c.fails, fmt.Sprint(err))
				assert.Equal(t, c.takes, time.Since(start))
			})
		})
	}
}
