package version

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheStampComesBeforeWhatGoRecorded(t *testing.T) {
	recorded := func(version string) *debug.BuildInfo { return &debug.BuildInfo{Main: debug.Module{Version: version}} }
	assert.Equal(t, "v1.2.3", choose("1.2.3", recorded("v1.2.2")))
	assert.Equal(t, "v1.2.2+dirty", choose("", recorded("v1.2.2+dirty")))
	assert.Equal(t, "devel", choose("", recorded("(devel)")))
	assert.Equal(t, "devel", choose("", recorded("")))
	assert.Equal(t, "devel", choose("", nil))
}
