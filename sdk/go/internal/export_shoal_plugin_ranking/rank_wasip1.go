// Package export_shoal_plugin_ranking is what the generated bindings call, under the name they expect.
package export_shoal_plugin_ranking

import (
	"strings"

	types "go.bytecodealliance.org/pkg/wit/types"

	ranking "shoal/internal/bindings/shoal_plugin_ranking"
)

// Decide is set by policy.Export.
var Decide func(ranking.Request, string, []ranking.Candidate) ([]ranking.Verdict, error)

// Rank is the component's export.
func Rank(vm ranking.Request, settings string, candidates []ranking.Candidate) types.Result[[]ranking.Verdict, string] {
	if Decide == nil {
		return types.Err[[]ranking.Verdict]("no policy is exported; call policy.Export in init, since main never runs")
	}
	verdicts, err := Decide(vm, settings, candidates)
	if err != nil {
		return types.Err[[]ranking.Verdict](strings.ToValidUTF8(err.Error(), "\uFFFD"))
	}
	return types.Ok[[]ranking.Verdict, string](verdicts)
}
