package policy

import (
	"reflect"
	"strings"
	"testing"
)

type limits struct{ Low, High int }

type loose struct {
	Rack   string
	Zones  []string
	Ports  []int
	Owners map[string]string
	Limits limits
	Spare  *limits
}

func (loose) Score(Request, Host) Verdict { return Score(0) }

func TestASettingIsReadAsItsTypeNeeds(t *testing.T) {
	for settings, want := range map[string]loose{
		`{"rack": 7, "zones": 7}`:             {Rack: "7", Zones: []string{"7"}},
		`{"rack": true, "zones": [1, false]}`: {Rack: "true", Zones: []string{"1", "false"}},
		`{"zones": "a, 1.10 ,,true"}`:         {Zones: []string{"a", "1.10", "true"}},
		`{"zones": ""}`:                       {Zones: []string{}},
		`{"rack": "[a,b]", "zones": ["a,b"]}`: {Rack: "[a,b]", Zones: []string{"a,b"}},
		`{"ports": "80, 443"}`:                {Ports: []int{80, 443}},
		`{"owners": {"a": 7}}`:                {Owners: map[string]string{"a": "7"}},
	} {
		if got, err := configure(loose{}, settings); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v and %v, want %v", settings, got, err, want)
		}
	}
}

func TestAdviceOnASettingSurvivesTheShell(t *testing.T) {
	for settings, want := range map[string]string{
		`{"rack": 1.1}`:       `quote it, as in --set 'rack="1.10"'`,
		`{"zones": [1.1]}`:    "put it in double quotes",
		`{"zones": "[a,b]"}`:  `write --set zones=a,b or --set 'zones=["a","b"]'`,
		`{"ports": "80,web"}`: "settings.ports[1]: expected int, found string",
	} {
		if _, err := configure(loose{}, settings); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestAPartOfAStructLeavesItsOtherDefaults(t *testing.T) {
	defaults := loose{Limits: limits{1, 2}, Spare: &limits{3, 4}}
	got, err := configure(defaults, `{"limits": {"high": 8}, "spare": {"low": 9}}`)
	if want := (loose{Limits: limits{1, 8}, Spare: &limits{9, 4}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	if *defaults.Spare != (limits{3, 4}) {
		t.Errorf("the defaults became %v", *defaults.Spare)
	}
}
