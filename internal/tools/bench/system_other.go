//go:build !linux

package bench

import "time"

func processor() string { return "" }
func usageOf(int) usage { return usage{} }

type alarm struct{}

func newAlarm() (alarm, error) { return alarm{}, nil }

func (alarm) sleep(length time.Duration) error {
	time.Sleep(length)
	return nil
}

func (alarm) close() {}
