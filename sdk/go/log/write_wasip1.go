package log

import (
	"strings"

	agent "shoal/internal/bindings/shoal_plugin_log"
)

func write(level level, message string) {
	// Passing anything but UTF-8 would trap.
	agent.Write(agent.Level(level), strings.ToValidUTF8(message, "\uFFFD"))
}
