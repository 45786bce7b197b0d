// Package policytest builds hosts for a policy's native tests. A [policy.Request] needs no builder.
package policytest

import (
	"cmp"
	"math"
	"slices"

	"shoal/policy"
)

// Labels are a host's or a VM's labels.
type Labels = map[string]string

// Host describes a host. Unless it says otherwise, it has 16 CPUs and 64GiB, and the VM needs 4 and 8GiB.
type Host struct {
	Name                  string
	Labels                Labels
	Capacity, Used, Needs policy.Size
	// VMs has the labels of each of its VMs, and RecentVMs of each that has left it.
	VMs, RecentVMs []Labels
	Resources      map[string]policy.Supply
	Images         []string
	Price          *float64
	Remote         bool
}

// Build returns the host as a policy sees it.
func (h Host) Build() policy.Host {
	return policy.Host{
		Lookups:  lookups{h},
		Capacity: withDefaults(h.Capacity, 16, 64<<10),
		Used:     h.Used,
		Needs:    withDefaults(h.Needs, 4, 8<<10),
		VMs:      len(h.VMs),
		Price:    h.Price,
		Remote:   h.Remote,
	}
}

// Choose names the host that beats all others in [policy.Decide]. The name is empty if no host is left,
// or if the best are tied, since the agent may then pick any of them.
func Choose[P policy.Policy](defaults P, settings string, vm policy.Request, hosts []policy.Host) (string, error) {
	verdicts, err := policy.Decide(defaults, settings, vm, hosts)
	best, highest := "", math.Inf(-1)
	for i, verdict := range verdicts {
		switch {
		case verdict.Rejected:
		case verdict.Score > highest:
			best, highest = hosts[i].Name(), verdict.Score
		case verdict.Score == highest:
			best = ""
		}
	}
	return best, err
}

func withDefaults(size policy.Size, cpu, memoryMiB uint64) policy.Size {
	size.CPU, size.MemoryMiB = cmp.Or(size.CPU, cpu), cmp.Or(size.MemoryMiB, memoryMiB)
	return size
}

type lookups struct{ host Host }

func (l lookups) Name() string { return l.host.Name }

func (l lookups) Label(key string) (string, bool) {
	value, ok := l.host.Labels[key]
	return value, ok
}

func (l lookups) Resource(name string) policy.Supply { return l.host.Resources[name] }

func (l lookups) HasImage(image string) bool { return slices.Contains(l.host.Images, image) }

func (l lookups) VMsWithLabel(key, value string) int { return count(l.host.VMs, key, value) }

func (l lookups) RecentVMsWithLabel(key, value string) int {
	return count(l.host.RecentVMs, key, value)
}

func count(vms []Labels, key, value string) (n int) {
	for _, labels := range vms {
		if found, ok := labels[key]; ok && found == value {
			n++
		}
	}
	return n
}
