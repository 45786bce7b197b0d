package policy

import (
	"strings"

	agent "shoal/internal/bindings/shoal_plugin_hosts"
	ranking "shoal/internal/bindings/shoal_plugin_ranking"
	_ "shoal/internal/bindings/wit_exports" // Links the component's exports.
	entry "shoal/internal/export_shoal_plugin_ranking"
)

func export(decide decider) {
	entry.Decide = func(vm ranking.Request, settings string, candidates []ranking.Candidate) ([]ranking.Verdict, error) {
		hosts := make([]Host, len(candidates))
		for i, candidate := range candidates {
			hosts[i] = liftHost(position(i), candidate)
		}
		verdicts, err := decide(liftRequest(vm), settings, hosts)
		lowered := make([]ranking.Verdict, len(verdicts))
		for i, verdict := range verdicts {
			lowered[i] = lowerVerdict(verdict)
		}
		return lowered, err
	}
}

func liftRequest(vm ranking.Request) Request {
	labels := make(map[string]string, len(vm.Labels))
	for _, label := range vm.Labels {
		labels[label.F0] = label.F1
	}
	return Request{Name: vm.Name, Image: vm.Image, Labels: labels, Priority: int(vm.Priority), Spec: vm.Spec}
}

func liftHost(at position, candidate ranking.Candidate) Host {
	size := func(of ranking.Size) Size { return Size{of.Cpu, of.MemoryMib, of.DiskMib} }
	host := Host{
		Lookups:  at,
		Capacity: size(candidate.Capacity),
		Used:     size(candidate.Used),
		Needs:    size(candidate.Needs),
		VMs:      int(candidate.Vms),
		Remote:   candidate.Remote,
	}
	if candidate.Price.IsSome() {
		price := candidate.Price.Some()
		host.Price = &price
	}
	return host
}

func lowerVerdict(verdict Verdict) ranking.Verdict {
	if verdict.Rejected {
		// Passing anything but UTF-8 would trap.
		return ranking.MakeVerdictReject(strings.ToValidUTF8(verdict.Reason, "\uFFFD"))
	}
	return ranking.MakeVerdictScore(verdict.Score)
}

// position is a host's place among the candidates, by which the agent answers look-ups.
type position uint32

func (p position) Name() string { return agent.Name(uint32(p)) }

func (p position) Label(key string) (string, bool) {
	value := agent.Label(uint32(p), key)
	return value.SomeOr(""), value.IsSome()
}

func (p position) Resource(name string) Supply { return Supply(agent.CustomResource(uint32(p), name)) }

func (p position) HasImage(image string) bool { return agent.HasImage(uint32(p), image) }

func (p position) VMsWithLabel(key, value string) int {
	return int(agent.VmsWithLabel(uint32(p), key, value))
}

func (p position) RecentVMsWithLabel(key, value string) int {
	return int(agent.RecentVmsWithLabel(uint32(p), key, value))
}
