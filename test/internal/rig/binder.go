package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
)

// Binder is one replica. It reaches the API server through a proxy of its own; see Intercept.
type Binder struct {
	Daemon
	Name string

	rig                      *Rig
	dir                      string
	webhook, health, metrics netip.AddrPort
	proxy                    *httptest.Server
	frozen                   atomic.Bool
	extraFlags               bool
	// identity is the name under which it last took the lease.
	identity atomic.Pointer[string]
}

// Binders returns every replica, running or not.
func (r *Rig) Binders() []*Binder {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.binders)
}

func (r *Rig) addBinder(ctx context.Context) (_ *Binder, err error) {
	name := fmt.Sprintf("binder-%d", len(r.Binders())+1)
	b := &Binder{Name: name, rig: r, dir: r.path(name)}
	b.Log, b.program = r.path("log", name+".log"), filepath.Join(r.programs, BinderName)
	for _, address := range []*netip.AddrPort{&b.webhook, &b.health, &b.metrics} {
		if *address, err = cluster.ReservePort(); err != nil {
			return nil, err
		}
	}
	if err := b.startProxy(ctx); err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.binders = append(r.binders, b)
	r.mu.Unlock()
	return b, b.Launch()
}

// Start runs a replica that is down, with an empty disk, and waits until it
// serves admission. The flags follow the rig's.
func (b *Binder) Start(ctx context.Context, flags ...string) error {
	if err := b.Launch(flags...); err != nil {
		return err
	}
	return b.awaitReady(ctx)
}

// Launch is Start without the wait.
func (b *Binder) Launch(flags ...string) error {
	certs := filepath.Join(b.dir, "certs")
	if err := errors.Join(os.RemoveAll(certs), os.Mkdir(certs, 0o700)); err != nil {
		return err
	}
	b.frozen.Store(false)
	b.extraFlags = len(flags) > 0
	return b.start(slices.Concat([]string{
		"--kubeconfig", filepath.Join(b.dir, "kubeconfig"), "--namespace", Namespace, "--cert-dir", certs,
		"--webhook-bind-address", b.webhook.String(), "--health-probe-bind-address", b.health.String(),
		"--metrics-bind-address", b.metrics.String(), "--tenant-prefix=tenant-",
	}, b.rig.options.BinderFlags, flags)...)
}

func (b *Binder) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	before := len(b.Exits())
	return b.rig.Await(ctx, b.Name+" to be ready", func(ctx context.Context) error {
		if exits := b.Exits(); len(exits) > before {
			cancel(exits[before])
		}
		return b.Ready(ctx)
	})
}

// Ready fails unless the replica serves admission.
func (b *Binder) Ready(ctx context.Context) error {
	if !b.Running() || b.frozen.Load() {
		return errors.New(b.Name + " is down")
	}
	_, err := fetch(ctx, b.health, "/readyz")
	return err
}

// Check returns the reason for which one of the replica's readiness checks fails.
func (b *Binder) Check(ctx context.Context, name string) error {
	_, err := fetch(ctx, b.health, "/readyz/"+name)
	return err
}

// Metrics returns the replica's metrics, as text.
func (b *Binder) Metrics(ctx context.Context) (string, error) {
	return fetch(ctx, b.metrics, "/metrics")
}

func fetch(ctx context.Context, address netip.AddrPort, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String()+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// Freeze suspends the process and takes it out of the Service.
func (b *Binder) Freeze() {
	b.frozen.Store(true)
	b.latest().Signal(syscall.SIGSTOP)
	b.rig.service.disconnect(b)
}

// Thaw undoes Freeze.
func (b *Binder) Thaw() {
	b.latest().Signal(syscall.SIGCONT)
	b.frozen.Store(false)
}

// Leads reports whether the lease names this replica, dead or alive.
func (b *Binder) Leads(ctx context.Context) (bool, error) {
	lease, err := b.heldLease(ctx)
	return lease != nil, err
}

// ExpireLease frees the lease if a dead or frozen replica holds it. It spares a
// test the wait for the lease to run out.
func (b *Binder) ExpireLease(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := b.heldLease(ctx)
		if lease == nil {
			return err
		}
		lease.Spec.HolderIdentity = ptr.To("")
		return b.rig.Client.Update(ctx, lease)
	})
}

func (b *Binder) heldLease(ctx context.Context) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	err := b.rig.Client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: BinderName}, &lease)
	if holder := ptr.Deref(lease.Spec.HolderIdentity, ""); holder == "" || holder != ptr.Deref(b.identity.Load(), "") {
		return nil, client.IgnoreNotFound(err)
	}
	return &lease, nil
}

func (b *Binder) close() {
	b.Kill()
	b.proxy.CloseClientConnections()
	b.proxy.Close()
}
