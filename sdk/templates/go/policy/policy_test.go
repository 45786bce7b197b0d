package main

import (
	"testing"

	"shoal/policy"
	"shoal/policy/policytest"
)

func score(host policytest.Host) float64 {
	return PreferRack{Rack: "a"}.Score(policy.Request{Name: "web"}, host.Build()).Score
}

func TestABusyHostInTheRackBeatsAnIdleOneOutsideIt(t *testing.T) {
	inside := score(policytest.Host{Labels: policytest.Labels{"rack": "a"}, Used: policy.Size{CPU: 8}})
	outside := score(policytest.Host{Labels: policytest.Labels{"rack": "b"}})
	if inside <= outside {
		t.Errorf("inside scored %v, and outside %v", inside, outside)
	}
}

func TestWithoutRacksTheLeastLoadedHostWins(t *testing.T) {
	idle, busy := score(policytest.Host{}), score(policytest.Host{Used: policy.Size{CPU: 8}})
	if idle <= busy {
		t.Errorf("idle scored %v, and busy %v", idle, busy)
	}
}
