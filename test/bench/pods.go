package main

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/gpuberth/gpuberth/test/internal/virt"
)

// launcher is the stand-in's pod with the bulk of a real one: a second init container, and as many arguments, variables, mounts and annotations.
func launcher(vmi *virtv1.VirtualMachineInstance) *corev1.Pod {
	pod := virt.Launcher(vmi)
	pod.Name, pod.GenerateName = pod.GenerateName+"x7k2p", ""
	disk := pod.Spec.InitContainers[0]
	disk.Name, disk.RestartPolicy = "disk", nil
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, disk)
	for i := range 10 {
		pod.Annotations[fmt.Sprint("example.com/annotation-of-kubevirt-", i)] = strings.Repeat("x", 25)
	}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))})
	}
	fill(&pod.Spec, 30, 4, 7)
	return pod
}

func fill(spec *corev1.PodSpec, arguments, variables, mounts int) {
	container := &spec.Containers[0]
	for i := range arguments {
		container.Args = append(container.Args, fmt.Sprint("--some-argument-", i))
	}
	for i := range variables {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SOME_VARIABLE_", i), Value: "/var/run/some/directory"})
	}
	for i := range mounts {
		name := fmt.Sprint("volume-", i)
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/var/run/some/" + name})
	}
}

// plainPod runs, and asks for no GPU. It is one of ten replicas, with four labels and one of fifty sizes.
func (c *cloud) plainPod(i int) *corev1.Pod {
	app := fmt.Sprintf("service-%05d", i/10)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: c.tenants[i/10%len(c.tenants)], Name: fmt.Sprintf("%s-7d4b9c8f6d-%05d", app, i%10),
			Labels: map[string]string{"app.kubernetes.io/name": app, "app.kubernetes.io/component": "server", "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d4b9c8f6d"},
		},
		Spec: corev1.PodSpec{NodeName: fmt.Sprintf("node-%04d", i%c.nodes), Containers: []corev1.Container{{
			Name: "server", Image: "server:1.2.3",
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(50+i/10%10*50), resource.DecimalSI),
				corev1.ResourceMemory: *resource.NewQuantity(int64(1+i/100%5)<<27, resource.BinarySI),
			}},
		}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning},
	}
	fill(&pod.Spec, 2, 2, 1)
	return pod
}
