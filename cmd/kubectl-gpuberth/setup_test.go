package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

// TestMain gives the tests a cluster that serves nothing, so that none can reach the developer's.
func TestMain(m *testing.M) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	dir := must(os.MkdirTemp("", "gpuberth-"))
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "kubeconfig")
	text := fmt.Sprintf("---\n{apiVersion: v1, kind: Config, current-context: empty, clusters: [{name: empty, cluster: {server: %q}}], contexts: [{name: empty, context: {cluster: empty}}]}", server.URL)
	if err := errors.Join(os.WriteFile(path, []byte(text+"\n"), 0o600), os.Setenv("KUBECONFIG", path)); err != nil {
		panic(err)
	}
	m.Run()
}
