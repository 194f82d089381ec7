package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/worker/control"
)

// noteSlowestSenders adds the state of each sender that holds time back and is not running. The partition that waits cannot know that.
func (s *pipelineStatus) noteSlowestSenders() {
	for _, p := range s.Partitions {
		if p.Time == nil || p.Time.HeldBackBy == nil || p.Time.HeldBackBy.Partition == nil {
			continue
		}
		slowest := p.Time.HeldBackBy
		for _, sender := range s.Partitions {
			if sender.Stage == slowest.Name && sender.Index == *slowest.Partition && sender.State != control.Running {
				slowest.State = sender.State
			}
		}
	}
}

// printTimes prints two tables of the partitions that sort by time: how far each has got, and how far its sources have.
func (s *pipelineStatus) printTimes(w io.Writer) {
	times := []string{"PARTITION\tTIME\tHELD\tHELD BYTES\tEARLY\tHELD BACK BY"}
	sources := []string{"PARTITION\tWAITS FOR\tWATERMARK\tBEHIND CLOCK\tLATE\tNOTE"}
	for _, p := range s.Partitions {
		t := p.Time
		if t == nil {
			continue
		}
		slowest := "-"
		if t.HeldBackBy != nil {
			slowest = t.HeldBackBy.String()
		}
		times = append(times, fmt.Sprintf("%s/%d\t%s\t%d\t%d\t%d\t%s", p.Stage, p.Index, instant(t.Now), t.HeldRecords, t.HeldBytes, t.Early, slowest))
		for _, source := range t.Sources {
			sources = append(sources, fmt.Sprintf("%s/%d\t%s\t%s\t%s\t%d\t%s", p.Stage, p.Index, source, instant(source.Watermark), behindClock(source.Lag), source.Late, noteOn(source)))
		}
	}
	if len(times) > 1 {
		fmt.Fprintln(w)
		printColumns(w, "", times)
		fmt.Fprintln(w)
		printColumns(w, "", sources)
	}
}

func instant(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Format("2006-01-02T15:04:05.000Z07:00")
}

func behindClock(lag *control.Seconds) string {
	switch {
	case lag == nil:
		return "-"
	case lag.Duration() >= time.Minute:
		return lag.Duration().Round(time.Second).String()
	}
	return lag.Duration().Round(time.Millisecond).String()
}

func noteOn(source control.TimeSource) string {
	var notes []string
	if source.Paused {
		notes = append(notes, "ahead, so paused")
	}
	if len(source.Absent) > 0 {
		notes = append(notes, "absent, so passed over: partition "+strings.Join(each(source.Absent, strconv.Itoa), ", "))
	}
	return strings.Join(notes, "; ")
}
