package virt

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	poolv1 "kubevirt.io/api/pool/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
)

// AddToScheme adds the kinds of Kubernetes, KubeVirt and CDI.
func AddToScheme(scheme *runtime.Scheme) error {
	return errors.Join(clientgoscheme.AddToScheme(scheme), kubevirtv1.AddToScheme(scheme),
		instancetypev1.AddToScheme(scheme), poolv1.AddToScheme(scheme), cdiv1.AddToScheme(scheme))
}

// Configuration returns what the KubeVirt object has before a test changes it.
func Configuration() kubevirtv1.KubeVirtConfiguration {
	return kubevirtv1.KubeVirtConfiguration{
		DeveloperConfiguration: &kubevirtv1.DeveloperConfiguration{FeatureGates: []string{"HostDevices", "DisableMDEVConfiguration"}},
		VirtTemplateDeployment: &kubevirtv1.VirtTemplateDeployment{Enabled: ptr.To(false)},
	}
}

// CDIKinds returns CRDs for those of CDI's kinds that KubeVirt watches. No CDI runs: a test sets a DataVolume's phase.
func CDIKinds() []*unstructured.Unstructured {
	const group, version = "cdi.kubevirt.io", "v1beta1"
	return []*unstructured.Unstructured{
		schemaless(group, version, "DataVolume", "Namespaced"), schemaless(group, version, "DataSource", "Namespaced"),
		schemaless(group, version, "CDI", "Cluster"), schemaless(group, version, "CDIConfig", "Cluster"),
		schemaless(group, version, "StorageProfile", "Cluster"),
	}
}

func otherKinds() []*unstructured.Unstructured {
	return []*unstructured.Unstructured{
		schemaless("instancetype.kubevirt.io", "v1beta1", "VirtualMachineClusterInstancetype", "Cluster"),
		schemaless("instancetype.kubevirt.io", "v1beta1", "VirtualMachineInstancetype", "Namespaced"),
		schemaless("kubevirt.io", "v1", "VirtualMachineInstanceMigration", "Namespaced"),
	}
}

func schemaless(group, version, kind, scope string) *unstructured.Unstructured {
	plural := strings.ToLower(kind) + "s"
	anything := map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": map[string]any{"name": plural + "." + group},
		"spec": map[string]any{
			"group": group, "scope": scope, "names": map[string]any{"kind": kind, "plural": plural},
			"versions": []any{map[string]any{"name": version, "served": true, "storage": true, "schema": anything}},
		},
	}}
}
