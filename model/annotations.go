package model

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpuberth/gpuberth/naming"
)

// flagIn reads an annotation that is true or false. Any other value is false, with an error.
func flagIn(annotations map[string]string, name string) (bool, error) {
	value, ok := annotations[name]
	if !ok {
		return false, nil
	}
	on, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(value)))
	if err != nil {
		return false, errors.New(`"true" or "false"`)
	}
	return on, nil
}

// lendToIn gives "", and an error, for a value that names nobody.
func lendToIn(annotations map[string]string) (string, error) {
	value := strings.ToLower(strings.TrimSpace(annotations[naming.LendToAnnotation]))
	if value != "" && value != anyone && len(validation.IsDNS1123Label(value)) > 0 {
		return "", errors.New(`"*" or the name of one namespace`)
	}
	return value, nil
}

// checkAnnotations says why one of ours would not do what the VM's author meant.
func checkAnnotations(template, own map[string]string) *Refusal {
	hold, holdErr := flagIn(template, naming.HoldAnnotation)
	preemptible, preemptibleErr := flagIn(template, naming.PreemptibleAnnotation)
	lendTo, lendToErr := lendToIn(template)
	_, maxErr := amountIn(template, naming.MaxUnavailableAnnotation)
	_, minErr := amountIn(template, naming.MinAvailableAnnotation)
	expected := map[string]error{
		naming.HoldAnnotation: holdErr, naming.PreemptibleAnnotation: preemptibleErr, naming.LendToAnnotation: lendToErr,
		naming.DisruptionGroupAnnotation: nil, naming.MaxUnavailableAnnotation: maxErr, naming.MinAvailableAnnotation: minErr,
	}
	known := slices.Sorted(maps.Keys(expected))
	for _, name := range known {
		if _, inPlace := template[name]; own[name] != "" && !inPlace {
			return refuse(InvalidRequest, "the annotation %s is on the VM itself, so it has no effect; it belongs under spec.template.metadata", name)
		}
		if err := expected[name]; err != nil {
			return refuse(InvalidRequest, "the annotation %s is %q, so it has no effect; it must be %v", name, template[name], err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(template)) {
		if _, ours := cutPrefixFold(name, naming.Group+"/"); ours && !slices.Contains(known, name) {
			return refuse(InvalidRequest, "the annotation %s has no effect; those that a VM can have are %s", name, strings.Join(known, ", "))
		}
	}
	switch {
	case hold && preemptible:
		return refuse(InvalidRequest, "a preemptible VM cannot hold the GPUs that it runs on, so %s only keeps any that it held before; remove one of the two annotations", naming.HoldAnnotation)
	case lendTo != "" && !hold:
		return refuse(InvalidRequest, "the annotation %s has no effect without %s; to lend a GPUDevice of your own, set its spec.lendTo", naming.LendToAnnotation, naming.HoldAnnotation)
	}
	return nil
}
