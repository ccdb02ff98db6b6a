package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const wayOut = "; check that it runs and can be reached from here, or choose another with --context or --kubeconfig\n"

// refusingAddress binds a loopback port and does not listen, so that nothing else can answer there.
func refusingAddress(t *testing.T) string {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	require.NoError(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

func TestEveryVerbNamesAnAPIServerThatIsDown(t *testing.T) {
	address := refusingAddress(t)
	want := result{code: 1, stderr: fmt.Sprintf("error: the API server at http://%s does not answer: dial tcp %[1]s: connect: connection refused", address) + wayOut}
	for _, line := range []string{"classes", "budget", "why vm/a", "nodes", "suggest", "doctor", "cordon gpu-1 41:00.0", "uncordon gpu-1 41:00.0", "forget gpu-1 41:00.0", "plan"} {
		assert.Equal(t, want, verb(append(strings.Fields(line), "--server", "http://"+address)...), line)
	}
}

func TestAnAPIServerThatHangsIsNamed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	server := "http://" + listener.Addr().String()
	got := verb("classes", "--server", server, "--request-timeout", "100ms")
	assert.Contains(t, got.stderr, "error: the API server at "+server+" does not answer: ")
	assert.Contains(t, got.stderr, wayOut)
}

func TestAnUntrustedAPIServerIsNotTakenToBeDown(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	got := verb("classes", "--server", server.URL, "--token", "any")
	assert.Contains(t, got.stderr, "certificate signed by unknown authority")
	assert.NotContains(t, got.stderr, wayOut)
}
