package stock_test

import (
	"strings"
	"testing"
)

func TestLintBoundsTheParameters(t *testing.T) {
	for settings, culprit := range map[string]string{
		"use: ewma, params: {alpha: 1.5}":                 "alpha",
		"use: gaussian, params: {window: 8193}":           "window",
		"use: gaussian, params: {window: 99}":             "step",
		"use: gaussian, params: {step: 1025}":             "step",
		"use: gaussian, params: {step: 0}":                "step",
		"use: gaussian, params: {warmup: -1}":             "warmup",
		"use: gaussian, params: {clip: -1}":               "clip",
		"use: threshold, params: {above: 1, clear: 1.01}": "clear",
		"use: threshold, params: {above: 1}":              "clear",
		"use: option, params: {steps: 0}":                 "steps",
		"use: option, params: {steps: 2049}":              "steps",
		"use: spectrum, params: {min_hz: -1}":             "min_hz",
		"use: window, tick: 1s, ttl: 100ms":               "ttl",
		"use: window, tick: 1s, ttl: 1s":                  "ttl",
		"use: window":                                     "tick",
	} {
		_, err := lint(settings)
		if err == nil || !strings.Contains(err.Error(), culprit) {
			t.Errorf("%s gave %v, want an error about %s", settings, err, culprit)
		}
	}
}
