package policy_test

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"shoal/policy"
	"shoal/policy/policytest"
)

type oneRack struct {
	Rack    string `json:"rack" shoal:"required"`
	Bonus   float64
	Weights map[string]int `json:"weights"`
	Limits  struct {
		VMs uint `json:"vms"`
	} `json:"limits"`
}

func (p oneRack) Score(_ policy.Request, host policy.Host) policy.Verdict {
	if rack, _ := host.Label("rack"); rack != p.Rack {
		return policy.Reject("not in rack %s", p.Rack)
	}
	return policy.Score(p.Bonus + float64(len(p.Weights)))
}

var hosts = []policy.Host{
	policytest.Host{Labels: policytest.Labels{"rack": "a"}}.Build(),
	policytest.Host{}.Build(),
}

func TestSettingsReplaceDefaultsAndLeaveTheRest(t *testing.T) {
	defaults := &oneRack{Bonus: 10, Weights: map[string]int{"x": 1, "y": 2}}
	got, err := policy.Decide(defaults, `{"rack": "a", "weights": {"z": 3}}`, policy.Request{}, hosts)
	if want := []policy.Verdict{policy.Score(11), policy.Reject("not in rack a")}; !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	if defaults.Rack != "" || len(defaults.Weights) != 2 {
		t.Errorf("the defaults became %v", defaults)
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for settings, want := range map[string]string{
		`{}`:                      "settings: missing field `rack`",
		`{"rak": "a"}`:            "settings: unknown field `rak`, expected `bonus` or `limits` or `rack` or `weights`",
		`{"rack": []}`:            "settings.rack: expected string, found array",
		`{"rack": null}`:          "settings.rack: expected string, found null",
		`{"limits": {"vms": -1}}`: "settings.limits.vms: expected uint, found number -1",
		`{"limits": {"vm": 1}}`:   "settings.limits: unknown field `vm`, expected `vms`",
	} {
		if _, err := policy.Decide(oneRack{}, settings, policy.Request{}, hosts); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

type careless struct{}

func (careless) Score(vm policy.Request, _ policy.Host) policy.Verdict {
	return policy.Score(float64(vm.Name[3]))
}

func TestAPanicIsReportedWithItsTextAndLine(t *testing.T) {
	_, err := policy.Decide(careless{}, `{}`, policy.Request{}, hosts)
	want := regexp.MustCompile(`^policy_test.go:\d+: panic: runtime error: index out of range`)
	if err == nil || !want.MatchString(err.Error()) {
		t.Errorf("got %v, want %v", err, want)
	}
}

type closed struct{ careless }

var errClosed = errors.New("closed today")

func (*closed) Rank(policy.Request, []policy.Host) ([]policy.Verdict, error) { return nil, errClosed }

func TestRankIsCalledInPlaceOfScore(t *testing.T) {
	if _, err := policy.Decide(closed{}, `{}`, policy.Request{}, hosts); !errors.Is(err, errClosed) {
		t.Errorf("got %v, want %v", err, errClosed)
	}
}

func TestABuiltHostAnswersLookups(t *testing.T) {
	web := policytest.Labels{"app": "web"}
	host := policytest.Host{
		Name:      "ash",
		Used:      policy.Size{CPU: 6, MemoryMiB: 28 << 10},
		VMs:       []policytest.Labels{web, web, {}},
		RecentVMs: []policytest.Labels{web},
		Resources: map[string]policy.Supply{"gpu": {Capacity: 2}},
		Images:    []string{"debian"},
	}.Build()
	got := []any{
		host.Name(), host.Load(), host.LoadAfter(), host.VMs, host.VMsWithLabel("app", "web"),
		host.RecentVMsWithLabel("app", "web"), host.Resource("gpu").Capacity, host.HasImage("debian"),
	}
	if want := []any{"ash", 0.4375, 0.625, 3, 2, 1, uint64(2), true}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
