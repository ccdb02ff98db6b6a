package display

import (
	"bufio"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestColourOnlyOnATerminal(t *testing.T) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("needs a pseudo-terminal:", err)
	}
	defer screen.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()
	out, pipe, err := os.Pipe()
	require.NoError(t, err)
	defer out.Close()
	defer pipe.Close()

	shown := func(to, from *os.File) string {
		var page Page
		page.Line(Red.Of("faulty"))
		require.NoError(t, page.Print(to))
		line, _, err := bufio.NewReader(from).ReadLine()
		require.NoError(t, err)
		return string(line)
	}
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "1")
	assert.Equal(t, "faulty", shown(terminal, screen))
	require.NoError(t, os.Unsetenv("NO_COLOR"))
	assert.Equal(t, "\x1b[31mfaulty\x1b[0m", shown(terminal, screen))
	assert.Equal(t, "faulty", shown(pipe, out))
}
