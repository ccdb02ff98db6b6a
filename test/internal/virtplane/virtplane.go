// Package virtplane runs KubeVirt's own control plane, virt-api and virt-controller, as processes beside
// the rig's API server. Package virt still stands in for virt-handler and the guests.
package virtplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

// Version is the release whose flags and manifest this package knows.
const Version = "v1.9.0"

const apiName = "virt-api"

// Plane is one installation.
type Plane struct {
	programs, dir string
	ca            []byte
	processes     []*cluster.Process
}

// New checks that a directory has KubeVirt's programs and its manifest. The plane keeps its own files in dir.
func New(programs, dir string) (p *Plane, err error) {
	missing := slices.DeleteFunc([]string{apiName, "virt-controller", "virtctl", "install.yaml"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(programs, name))
		return err == nil
	})
	if len(missing) > 0 {
		return nil, fmt.Errorf("%s lacks %s of KubeVirt %s; see docs/lab.md", programs, strings.Join(missing, ", "), Version)
	}
	p = &Plane{programs: programs, dir: dir}
	if _, err := cluster.WriteCertificate(p.path("front-proxy.crt"), p.path("front-proxy.key"), "front-proxy"); err != nil {
		return nil, err
	}
	p.ca, err = cluster.WriteCertificate(p.path("virt.crt"), p.path("virt.key"), apiName+"."+virt.Namespace+".svc")
	return p, err
}

// APIServerFlags give the API server a front proxy, through which virtctl reaches virt-api.
func (p *Plane) APIServerFlags() []string {
	return []string{
		"--requestheader-client-ca-file", p.path("front-proxy.crt"), "--requestheader-allowed-names", "front-proxy",
		"--requestheader-username-headers", "X-Remote-User", "--requestheader-group-headers", "X-Remote-Group",
		"--requestheader-extra-headers-prefix", "X-Remote-Extra-",
		"--proxy-client-cert-file", p.path("front-proxy.crt"), "--proxy-client-key-file", p.path("front-proxy.key"),
	}
}

// Start installs KubeVirt as virt-operator would, and returns when virt-api answers.
func (p *Plane) Start(ctx context.Context, admin *rest.Config, c client.Client) error {
	api, err := cluster.ReservePort()
	if err != nil {
		return err
	}
	controller, err := cluster.ReservePort()
	if err != nil {
		return err
	}
	first, last, err := p.objects(api.Port())
	if err != nil {
		return err
	}
	if err := install(ctx, c, first, p.ca); err != nil {
		return err
	}
	cert, key := p.path("virt.crt"), p.path("virt.key")
	if err := errors.Join(
		p.run(ctx, admin, apiName, "kubevirt-apiserver", api,
			"--tls-cert-file", cert, "--tls-key-file", key, "--handler-cert-file", cert, "--handler-key-file", key),
		p.run(ctx, admin, "virt-controller", "kubevirt-controller", controller,
			"--prom-cert-file", cert, "--prom-key-file", key, "--launcher-image", "virt-launcher:"+Version,
			// On a small machine it would lose its lease.
			"--leader-elect-lease-duration", "10m", "--leader-elect-renew-deadline", "9m", "--leader-elect-retry-period", "1m"),
		cluster.Create(ctx, c, last...),
	); err != nil {
		return err
	}
	return cluster.Await(ctx, apiName, func(ctx context.Context) error {
		for _, process := range p.processes {
			if err := process.Ended(); err != nil {
				return err
			}
		}
		_, err := p.Virtctl(ctx, admin, "version")
		return err
	})
}

// Virtctl runs virtctl with some credentials, and returns its output.
func (p *Plane) Virtctl(ctx context.Context, user *rest.Config, args ...string) (string, error) {
	kubeconfig, err := os.CreateTemp(p.dir, "virtctl-")
	if err != nil {
		return "", err
	}
	defer os.Remove(kubeconfig.Name())
	if err := errors.Join(kubeconfig.Close(), cluster.WriteKubeconfig(kubeconfig.Name(), user)); err != nil {
		return "", err
	}
	output, err := exec.CommandContext(ctx, filepath.Join(p.programs, "virtctl"), append(args, "--kubeconfig", kubeconfig.Name())...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("virtctl %s: %w: %s", strings.Join(args, " "), err, output)
	}
	return string(output), err
}

// Stop ends both programs.
func (p *Plane) Stop() {
	for _, process := range p.processes {
		process.Kill()
	}
}

// privateRun gives a program a /run of its own, where a pod would find its service account's namespace.
const privateRun = `d=/run/secrets/kubernetes.io/serviceaccount; mount -t tmpfs none /run && mkdir -p $d && ` +
	`printf ` + virt.Namespace + ` >$d/namespace && exec "$@"`

func (p *Plane) run(ctx context.Context, admin *rest.Config, program, account string, address netip.AddrPort, flags ...string) error {
	credentials, err := cluster.ServiceAccount(ctx, admin, virt.Namespace, account, "")
	if err != nil {
		return err
	}
	kubeconfig := p.path(program + ".kubeconfig")
	if err := cluster.WriteKubeconfig(kubeconfig, credentials); err != nil {
		return err
	}
	process, err := cluster.Run(p.path("log", program+".log"), "unshare", append([]string{
		"--map-root-user", "--mount", "env", "TMPDIR=/run", "sh", "-c", privateRun, "sh", filepath.Join(p.programs, program),
		"--kubeconfig", kubeconfig, "--listen", address.Addr().String(), "--port", strconv.Itoa(int(address.Port())),
	}, flags...)...)
	if err == nil {
		p.processes = append(p.processes, process)
	}
	return err
}

func (p *Plane) path(elements ...string) string {
	return filepath.Join(p.dir, filepath.Join(elements...))
}
