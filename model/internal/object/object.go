// Package object names Kubernetes objects.
package object

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Object is a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Key is an object's namespace and name.
type Key = types.NamespacedName

// KeyOf returns an object's key.
func KeyOf(obj metav1.Object) Key {
	return Key{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// CompareKeys orders by namespace, then by name.
func CompareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// OwnerOf returns an object's controller, or the zero value.
func OwnerOf(obj metav1.Object) metav1.OwnerReference {
	return ptr.Deref(metav1.GetControllerOfNoCopy(obj), metav1.OwnerReference{})
}

// Reference returns what an event needs to name an object.
func Reference(kind schema.GroupVersionKind, key Key, uid types.UID) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name, UID: uid}
}
