package policy_test

import (
	"fmt"
	"strconv"
	"testing"

	"shoal/policy"
	"shoal/policy/policytest"
)

// told scores a host by its name.
type told struct{}

func (told) Score(_ policy.Request, host policy.Host) policy.Verdict {
	score, err := strconv.ParseFloat(host.Name(), 64)
	if err != nil {
		return policy.Reject("%v", err)
	}
	return policy.Score(score)
}

type short struct{ told }

func (short) Rank(policy.Request, []policy.Host) ([]policy.Verdict, error) { return nil, nil }

func TestOnlyAClearAndFiniteScoreWins(t *testing.T) {
	for names, want := range map[[3]string]string{
		{"1", "1.0", "2"}: "2 <nil>",
		{"0", "-0", "-1"}: " <nil>",
		{"a", "b", "-1"}:  "-1 <nil>",
		{"1", "NaN", "2"}: " returned the score NaN, which is not finite",
		{"1", "Inf", "2"}: " returned the score +Inf, which is not finite",
	} {
		var hosts []policy.Host
		for _, name := range names {
			hosts = append(hosts, policytest.Host{Name: name}.Build())
		}
		best, err := policytest.Choose(told{}, `{}`, policy.Request{}, hosts)
		if got := fmt.Sprintf("%s %v", best, err); got != want {
			t.Errorf("%v: got %q, want %q", names, got, want)
		}
	}
}

func TestTooFewVerdictsAreAnError(t *testing.T) {
	_, err := policy.Decide(short{}, `{}`, policy.Request{}, hosts)
	if want := "returned 0 verdicts for 2 hosts"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAHostWithoutRoomIsNotOffered(t *testing.T) {
	gpu := map[string]policy.Supply{"gpu": {Capacity: 1}}
	var hosts []policy.Host
	for _, host := range []policytest.Host{
		{Name: "NaN", Resources: gpu, Used: policy.Size{CPU: 13}},
		{Name: "4", Resources: gpu, Capacity: policy.Size{MemoryMiB: 1024}},
		{Name: "3", Resources: gpu, Capacity: policy.Size{DiskMiB: 1}, Needs: policy.Size{DiskMiB: 2}},
		{Name: "2"},
		{Name: "1", Resources: gpu, Used: policy.Size{CPU: 12}},
	} {
		hosts = append(hosts, host.Build())
	}
	vm := policy.Request{Spec: `{"resources": {"gpu": 1}}`}
	if best, err := policytest.Choose(told{}, `{}`, vm, hosts); best != "1" {
		t.Errorf("got %q and %v, want 1", best, err)
	}
}
