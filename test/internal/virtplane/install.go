package virtplane

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuberth/gpuberth/test/internal/cluster"
	"github.com/gpuberth/gpuberth/test/internal/virt"
)

// objects divides the manifest into what the programs need, and what calls virt-api on a port.
func (p *Plane) objects(port uint16) (first, last []*unstructured.Unstructured, err error) {
	manifest, err := os.ReadFile(filepath.Join(p.programs, "install.yaml"))
	if err != nil {
		return nil, nil, err
	}
	objects, err := cluster.Decode(manifest)
	redirect := func(config map[string]any) {
		config["caBundle"] = base64.StdEncoding.EncodeToString(p.ca)
		config["service"].(map[string]any)["port"] = int64(port)
	}
	for _, object := range objects {
		switch kind := object.GetKind(); {
		case kind == "SecurityContextConstraints" || object.GetName() == "virt-operator-validator":
		case strings.HasPrefix(kind, "ValidatingAdmissionPolicy"):
			object.SetAPIVersion("admissionregistration.k8s.io/v1") // virt-operator leaves the group out.
			first = append(first, object)
		case kind == "APIService":
			redirect(object.Object["spec"].(map[string]any))
			last = append(last, object)
		case strings.HasSuffix(kind, "WebhookConfiguration"):
			for _, webhook := range object.Object["webhooks"].([]any) {
				redirect(webhook.(map[string]any)["clientConfig"].(map[string]any))
			}
			last = append(last, object)
		default:
			first = append(first, object)
		}
	}
	return append(first, virt.CDIKinds()...), last, err
}

func install(ctx context.Context, c client.Client, objects []*unstructured.Unstructured, ca []byte) error {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: virt.Namespace, Name: name} }
	if err := c.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: virt.Namespace}}); err != nil {
		return err
	}
	if err := cluster.Create(ctx, c, objects...); err != nil {
		return err
	}
	kubevirt := &kubevirtv1.KubeVirt{ObjectMeta: named(virt.Namespace), Spec: kubevirtv1.KubeVirtSpec{Configuration: virt.Configuration()}}
	if err := errors.Join(
		c.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("kubevirt-ca"), Data: map[string]string{"ca-bundle": string(ca)}}),
		// With any other Service, the API server would look the name up in DNS, and call whatever answers.
		c.Create(ctx, &corev1.Service{ObjectMeta: named(apiName), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "127.0.0.1"}}),
		c.Create(ctx, kubevirt),
	); err != nil {
		return err
	}
	kubevirt.Status = kubevirtv1.KubeVirtStatus{Phase: kubevirtv1.KubeVirtPhaseDeployed, DefaultArchitecture: "amd64", ObservedKubeVirtVersion: Version}
	return c.Status().Update(ctx, kubevirt)
}
