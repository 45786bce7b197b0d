package policy

// Request is the VM that needs a host.
type Request struct {
	Name string
	// Image is as the user gave it; empty if there is none.
	Image  string
	Labels map[string]string
	// Priority is higher for a VM that leaves the queue sooner.
	Priority int
	// Spec is the whole manifest entry as JSON, without secrets.
	Spec string
}

// Size is an amount of the resources that every host has.
type Size struct {
	CPU       uint64
	MemoryMiB uint64
	// DiskMiB is zero in a capacity if disk is not limited.
	DiskMiB uint64
}

// Supply is a host's supply of a custom resource.
type Supply struct {
	Capacity uint64
	Used     uint64
}

// Lookups are the facts on a host that are fetched only when asked for.
type Lookups interface {
	// Name is the host's name.
	Name() string
	// Label is the value of one of its labels, and whether it has that label.
	Label(key string) (string, bool)
	// Resource is its supply of a custom resource; zero if it has none.
	Resource(name string) Supply
	// HasImage reports whether it lists this image as cached.
	HasImage(image string) bool
	// VMsWithLabel is how many of its VMs carry this label.
	VMsWithLabel(key, value string) int
	// RecentVMsWithLabel is how many of the last 64 VMs to leave it carried this label.
	RecentVMsWithLabel(key, value string) int
}

// Host is a host that passed every hard rule.
type Host struct {
	Lookups
	// Capacity is all that it has.
	Capacity Size
	// Used is what its VMs take, counting placements still in flight.
	Used Size
	// Needs is what this VM would take there, after the host's defaults.
	Needs Size
	// VMs is how many it has, counting placements still in flight.
	VMs int
	// Price is what this VM would cost there per hour; nil if the host states no prices.
	Price *float64
	// Remote is true of a remote that an agent fronts, and false of an agent's own machine.
	Remote bool
}

// Load is the share in use of its CPUs or its memory, whichever is greater: from 0 to 1.
func (h Host) Load() float64 { return h.share(h.Used.CPU, h.Used.MemoryMiB) }

// LoadAfter is what Load would be with this VM on it.
func (h Host) LoadAfter() float64 {
	return h.share(h.Used.CPU+h.Needs.CPU, h.Used.MemoryMiB+h.Needs.MemoryMiB)
}

func (h Host) share(cpu, memoryMiB uint64) float64 {
	of := func(part, whole uint64) float64 { return float64(part) / float64(max(whole, 1)) }
	return max(of(cpu, h.Capacity.CPU), of(memoryMiB, h.Capacity.MemoryMiB))
}
