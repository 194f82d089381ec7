//go:build !linux

package bench

import "time"

func processor() string { return "" }
func usageOf(int) usage { return usage{} }

type preciseTimer struct{}

func newPreciseTimer() (preciseTimer, error) { return preciseTimer{}, nil }

func (preciseTimer) sleep(length time.Duration) error {
	time.Sleep(length)
	return nil
}

func (preciseTimer) close() {}
