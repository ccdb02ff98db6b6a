// Package cluster runs a real Kubernetes control plane on loopback, without
// root: etcd, kube-apiserver, kube-scheduler and kube-controller-manager. It
// also owns how the rig finds programs and runs processes. It imports nothing
// from this module.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Patience bounds every wait. It is reached only when something is broken, so
// it is sized for a heavily loaded machine. GPUBERTH_PATIENCE overrides it.
var Patience = func() time.Duration {
	patience, err := time.ParseDuration(cmp.Or(os.Getenv("GPUBERTH_PATIENCE"), "3m"))
	if err != nil {
		panic(fmt.Errorf("GPUBERTH_PATIENCE must be a duration such as 30s: %w", err))
	}
	return patience
}()

// Options adapts a cluster to real kubelets. The zero value needs no root.
type Options struct {
	// Address is where the API server listens. The default is a free loopback port.
	Address netip.AddrPort
	// APIServerFlags and ControllerManagerFlags follow the usual ones.
	APIServerFlags, ControllerManagerFlags []string
}

// Cluster is a running control plane.
type Cluster struct {
	// Admin has every right.
	Admin *rest.Config

	dir       string
	options   Options
	authority *authority

	mu        sync.Mutex
	processes map[string]*Process // by program
}

// Start runs etcd and the API server, with their files in dir and their logs
// in dir/log, and returns when they are ready.
func Start(ctx context.Context, dir string, options Options) (_ *Cluster, err error) {
	c := &Cluster{dir: dir, options: options, processes: map[string]*Process{}}
	defer func() {
		if err != nil {
			c.Stop()
		}
	}()
	if !options.Address.IsValid() {
		if c.options.Address, err = ReservePort(); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(c.path("log"), 0o700); err != nil {
		return nil, err
	}
	if c.authority, err = newAuthority(c.path("ca.crt"), c.path("ca.key"), c.options.Address.Addr(), "kubernetes.default.svc"); err != nil {
		return nil, fmt.Errorf("making the cluster's certificate: %w", err)
	}
	if c.Admin, err = c.User("admin", "system:masters"); err != nil {
		return nil, err
	}
	if err := os.WriteFile(c.path("audit.yaml"), []byte(auditPolicy), 0o600); err != nil {
		return nil, err
	}

	// etcd asks for no credentials, so it listens only on sockets that dir protects.
	etcd := "unix://" + c.path("etcd.sock")
	if err := c.run(ctx, "etcd", "--data-dir", c.path("etcd"), "--unsafe-no-fsync", "--log-level", "warn",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", "unix://"+c.path("etcd-peer.sock")); err != nil {
		return nil, err
	}
	if err := c.Await(ctx, "etcd", func(context.Context) error {
		_, err := os.Stat(c.path("etcd.sock"))
		return err
	}); err != nil {
		return nil, err
	}
	if err := c.run(ctx, "kube-apiserver", c.apiServerFlags(etcd)...); err != nil {
		return nil, err
	}
	return c, c.awaitAPIServer(ctx)
}

func (c *Cluster) awaitAPIServer(ctx context.Context) error {
	clients, err := kubernetes.NewForConfig(c.Admin)
	if err != nil {
		return err
	}
	return c.Await(ctx, "the API server", func(ctx context.Context) error {
		return clients.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

func (c *Cluster) apiServerFlags(etcd string) []string {
	cert, key := c.path("ca.crt"), c.path("ca.key")
	address := c.options.Address.Addr()
	flags := []string{
		"--etcd-servers", etcd,
		"--bind-address", address.String(), "--advertise-address", address.String(),
		"--secure-port", strconv.Itoa(int(c.options.Address.Port())),
		"--service-cluster-ip-range", "10.96.0.0/16",
		"--tls-cert-file", cert, "--tls-private-key-file", key, "--client-ca-file", cert,
		"--authorization-mode", "Node,RBAC", "--allow-privileged",
		"--enable-admission-plugins", "NodeRestriction",
		"--service-account-issuer", "https://kubernetes.default.svc",
		"--service-account-key-file", key, "--service-account-signing-key-file", key,
		"--audit-policy-file", c.path("audit.yaml"), "--audit-log-path", c.auditLog(),
	}
	if address.IsLoopback() {
		// Endpoints cannot name a loopback address.
		flags = append(flags, "--endpoint-reconciler-type", "none")
	}
	return append(flags, c.options.APIServerFlags...)
}

// StartControllers runs kube-controller-manager and kube-scheduler. Install
// CRDs first: the garbage collector looks for new kinds only twice a minute.
func (c *Cluster) StartControllers(ctx context.Context) error {
	scheduler, err := c.User("system:kube-scheduler")
	if err != nil {
		return err
	}
	for _, program := range []struct {
		name   string
		config *rest.Config
		flags  []string
	}{
		{"kube-scheduler", scheduler, nil},
		{"kube-controller-manager", c.Admin, append([]string{
			"--root-ca-file", c.path("ca.crt"), "--flex-volume-plugin-dir", c.path("flexvolume"),
			"--node-monitor-period", "1s", "--pvclaimbinder-sync-period", "2s",
		}, c.options.ControllerManagerFlags...)},
	} {
		kubeconfig := c.path(program.name + ".kubeconfig")
		if err := WriteKubeconfig(kubeconfig, program.config); err != nil {
			return err
		}
		if err := c.run(ctx, program.name, append(program.flags, "--kubeconfig", kubeconfig,
			"--secure-port", "0", "--leader-elect=false", "--kube-api-qps", "500", "--kube-api-burst", "1000")...); err != nil {
			return err
		}
	}
	return nil
}

// Stop ends the control plane. Its files stay.
func (c *Cluster) Stop() {
	for _, process := range c.running() {
		process.Kill()
	}
}

// Await is the package's Await, but gives up as soon as a part of the control plane has exited.
func (c *Cluster) Await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return Await(ctx, what, func(ctx context.Context) error {
		for _, process := range c.running() {
			if err := process.Ended(); err != nil {
				cancel(err)
			}
		}
		return try(ctx)
	})
}

// Await calls try until it returns nil. When it gives up, it reports try's last error.
func Await(ctx context.Context, what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	var last error
	if wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := try(ctx)
		if last == nil || ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	}) != nil {
		return fmt.Errorf("waiting for %s: %w; last seen: %w", what, context.Cause(ctx), last)
	}
	return nil
}

// WriteKubeconfig stores a client configuration for another process.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = "gpuberth-rig"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
		}},
	}, path)
}

func (c *Cluster) run(ctx context.Context, name string, args ...string) error {
	path, err := Tool(ctx, name)
	if err != nil {
		return err
	}
	process, err := Run(c.path("log", name+".log"), path, args...)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes[name] = process
	return nil
}

func (c *Cluster) running() []*Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.processes))
}

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(c.dir, filepath.Join(elements...))
}
