package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// Request is a write on its way from a binder to the API server.
type Request struct {
	From         *Binder
	Method, Path string
	Body         []byte
}

// An Interceptor decides the fate of a write. Forward sends it on, whether or
// not its sender still lives, and returns the HTTP status. The binder gets its
// answer when the interceptor returns: 504 if the write has not been forwarded,
// which it still can be. Interceptors run concurrently.
type Interceptor func(request Request, forward func() int)

// Intercept puts an interceptor before every binder's writes but those of the lease. Nil removes it.
func (r *Rig) Intercept(interceptor Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = interceptor
}

// startProxy writes the binder's kubeconfig: its service account's token, and the proxy as its server.
func (b *Binder) startProxy(ctx context.Context) error {
	account, err := cluster.ServiceAccount(ctx, b.rig.Admin, Namespace, BinderName, "")
	if err != nil {
		return err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(account))
	if err != nil {
		return err
	}
	server, err := url.Parse(account.Host)
	if err != nil {
		return err
	}
	log := slog.NewLogLogger(b.rig.logger().Handler(), slog.LevelInfo)
	upstream := &httputil.ReverseProxy{
		Rewrite:   func(request *httputil.ProxyRequest) { request.SetURL(server) },
		Transport: transport, FlushInterval: -1, ErrorLog: log,
	}
	b.proxy = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodGet {
			upstream.ServeHTTP(w, request)
		} else {
			b.relayWrite(upstream, w, request)
		}
	}))
	b.proxy.EnableHTTP2, b.proxy.Config.ErrorLog = true, log
	b.proxy.StartTLS()
	account.Host = b.proxy.URL
	account.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.proxy.Certificate().Raw})
	return cluster.WriteKubeconfig(filepath.Join(b.dir, "kubeconfig"), account)
}

func (b *Binder) relayWrite(upstream http.Handler, w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	b.rig.mu.Lock()
	intercept := b.rig.intercept
	b.rig.mu.Unlock()
	if strings.Contains(request.URL.Path, "/leases") {
		intercept = nil
		var lease coordinationv1.Lease
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &lease); err == nil {
			b.identity.Store(lease.Spec.HolderIdentity)
		}
	}

	detached := request.Clone(context.Background())
	detached.Body = io.NopCloser(bytes.NewReader(body))
	var answered atomic.Pointer[httptest.ResponseRecorder]
	forward := func() int {
		ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
		defer cancel()
		answer := httptest.NewRecorder()
		upstream.ServeHTTP(answer, detached.WithContext(ctx))
		answered.Store(answer)
		if request.Method == http.MethodDelete && answer.Code < http.StatusMultipleChoices {
			b.rig.deleted(body)
		}
		return answer.Code
	}
	if intercept == nil {
		forward()
	} else {
		intercept(Request{From: b, Method: request.Method, Path: request.URL.Path, Body: body}, forward)
	}
	answer := answered.Load()
	if answer == nil {
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w) // The binder may be dead by now.
}

// deleted tells the watcher of a binder's deletion, whose options are JSON or protobuf.
func (r *Rig) deleted(body []byte) {
	var options metav1.DeleteOptions
	if json.Unmarshal(body, &options) != nil {
		_, _, _ = scheme.Codecs.UniversalDeserializer().Decode(body, nil, &options) // Without options there is no UID to tell.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if conditions := options.Preconditions; r.watcher != nil && conditions != nil && conditions.UID != nil {
		r.watcher.Evicted(*conditions.UID)
	}
}
