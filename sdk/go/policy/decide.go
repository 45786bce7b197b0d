package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
)

// Decide asks a policy as the agent would, for tests. It applies settings, a JSON object, and
// returns a verdict for each host. One with no room for the VM is rejected, and the policy never sees it.
//
// It is an error if the settings are refused, if the policy fails or panics, or if the agent would refuse
// its answer: one with a score that is not finite, or with too few or too many verdicts.
func Decide[P Policy](defaults P, settings string, vm Request, hosts []Host) ([]Verdict, error) {
	var spec struct{ Resources map[string]uint64 }
	if err := json.Unmarshal([]byte(cmp.Or(vm.Spec, "{}")), &spec); err != nil {
		return nil, fmt.Errorf("the request's Spec is not a manifest entry in JSON: %w", err)
	}
	verdicts := make([]Verdict, len(hosts))
	var offered []Host
	var positions []int
	for i, host := range hosts {
		verdicts[i] = Reject("has no room for the VM")
		if host.hasRoom(spec.Resources) {
			offered, positions = append(offered, host), append(positions, i)
		}
	}
	answers, err := judge(defaults, settings, vm, offered)
	if err != nil {
		return nil, err
	}
	if len(answers) != len(offered) {
		return nil, fmt.Errorf("returned %d verdicts for %d hosts", len(answers), len(offered))
	}
	for i, answer := range answers {
		if !answer.Rejected && (math.IsNaN(answer.Score) || math.IsInf(answer.Score, 0)) {
			return nil, fmt.Errorf("returned the score %v, which is not finite", answer.Score)
		}
		verdicts[positions[i]] = answer
	}
	return verdicts, nil
}

func (h Host) hasRoom(custom map[string]uint64) bool {
	for name, count := range custom {
		if supply := h.Resource(name); count > supply.Capacity-min(supply.Used, supply.Capacity) {
			return false
		}
	}
	return h.Used.CPU+h.Needs.CPU <= h.Capacity.CPU &&
		h.Used.MemoryMiB+h.Needs.MemoryMiB <= h.Capacity.MemoryMiB &&
		(h.Capacity.DiskMiB == 0 || h.Used.DiskMiB+h.Needs.DiskMiB <= h.Capacity.DiskMiB)
}
