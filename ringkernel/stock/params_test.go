package stock_test

import (
	"strings"
	"testing"
)

func TestLintBoundsTheParameters(t *testing.T) {
	for settings, culprit := range map[string]string{
		"use: ewma, params: {alpha: 1.5}":                      "alpha",
		"use: gaussian, params: {window: 8193}":                "window",
		"use: gaussian, params: {window: 99}":                  "step",
		"use: gaussian, params: {step: 1025}":                  "step",
		"use: gaussian, params: {step: 0}":                     "step",
		"use: gaussian, params: {warmup: -1}":                  "warmup",
		"use: gaussian, params: {clip: -1}":                    "clip",
		"use: threshold, params: {above: 1, clear: 1.01}":      "clear",
		"use: threshold, params: {above: 1}":                   "clear",
		"use: option, params: {steps: 0}":                      "steps",
		"use: option, params: {steps: 2049}":                   "steps",
		"use: spectrum, params: {min_hz: -1}":                  "min_hz",
		"use: window, tick: 1s, ttl: 100ms":                    "ttl",
		"use: window, tick: 1s, ttl: 1s":                       "ttl",
		"use: window, tick: 2s, params: {size: 5s}":            "multiple of tick",
		"use: window, tick: 2s, params: {size: 1s}":            "multiple of tick",
		"use: window, tick: 1s, params: {size: 121s}":          "at most 120",
		"use: window, tick: 1s, params: {size: -1s}":           "size",
		"use: window, tick: 1s, params: {sise: 5s}":            "did you mean size",
		"use: window, tick: 1s, params: {size: 5s}, ttl: 5s":   "ttl",
		"use: window, tick: 876000h, params: {size: 1752000h}": "size",
		"use: window, params: {size: 5s}":                      "tick",
		"use: candle":                                          "tick",
		"use: session":                                         "gap",
		"use: session, params: {gap: 0s}":                      "gap",
		"use: session, params: {gap: 10s}, ttl: 11s":           "more than 11s",
		"use: session, params: {gap: 10s}, tick: 5s, ttl: 15s": "more than 15s",
		"use: trailing":                                        "span",
		"use: trailing, params: {span: 1h}, ttl: 59m":          "ttl",
		"use: top, tick: 1s, params: {k: 0}":                   "k is 0",
		"use: top, tick: 1s, params: {k: 101}":                 "k is 101",
		"use: window":                                          "tick",
	} {
		_, err := lint(settings)
		if err == nil || !strings.Contains(err.Error(), culprit) {
			t.Errorf("%s gave %v, want an error about %s", settings, err, culprit)
		}
	}
}

func TestADurationParameterMayHaveDays(t *testing.T) {
	for _, settings := range []string{
		"use: trailing, params: {span: 7d}, ttl: 168h",
		"use: session, params: {gap: 1d12h}",
		"use: window, tick: 1d, params: {size: 30d}",
	} {
		if _, err := lint(settings); err != nil {
			t.Errorf("%s gave %v", settings, err)
		}
	}
	if _, err := lint("use: trailing, params: {span: 7d}, ttl: 167h"); err == nil || !strings.Contains(err.Error(), "at least 168h") {
		t.Errorf("a ttl under seven days gave %v, want an error that asks for 168h", err)
	}
}
