package v1alpha1

// Strategy says which nodes score highest.
// +kubebuilder:validation:Enum=MostAllocated;LeastAllocated;RequestedToCapacityRatio
type Strategy string

// The strategies, as kube-scheduler has them.
const (
	MostAllocated            Strategy = "MostAllocated"
	LeastAllocated           Strategy = "LeastAllocated"
	RequestedToCapacityRatio Strategy = "RequestedToCapacityRatio"
)

// Scoring chooses among the nodes that have room. Ties go to the lower node name.
//
// +kubebuilder:validation:XValidation:rule="has(self.shape) == (self.strategy == 'RequestedToCapacityRatio')",message="the strategy RequestedToCapacityRatio needs a shape, and the others take none"
type Scoring struct {
	// Strategy is MostAllocated, which keeps whole nodes free, LeastAllocated, or RequestedToCapacityRatio.
	// +kubebuilder:default=MostAllocated
	// +optional
	Strategy Strategy `json:"strategy,omitempty"`

	// Weights say how much each resource counts. The default is the GPUs alone.
	// +optional
	Weights *Weights `json:"weights,omitempty"`

	// Shape gives the score at some utilizations. It is linear between them, and flat beyond.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=101
	// +listType=map
	// +listMapKey=utilization
	// +optional
	Shape []ShapePoint `json:"shape,omitempty"`
}

// Weights are relative. One that is left out is 0.
//
// +kubebuilder:validation:XValidation:rule="self.?gpu.orValue(0) + self.?cpu.orValue(0) + self.?memory.orValue(0) > 0",message="at least one of the weights gpu, cpu and memory must be above 0"
type Weights struct {
	// GPU is the weight of the class's units.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	GPU int32 `json:"gpu,omitempty"`
	// CPU is the weight of the node's CPU.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	CPU int32 `json:"cpu,omitempty"`
	// Memory is the weight of the node's memory.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	// +optional
	Memory int32 `json:"memory,omitempty"`
}

// ShapePoint is one point of a shape.
type ShapePoint struct {
	// Utilization is in percent.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Utilization int32 `json:"utilization"`
	// Score is from 0 to 10.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	Score int32 `json:"score"`
}
