// Package names makes the name of every subject, stream and bucket that belongs to a pipeline.
//
// Servers store these names and operators write permissions for them, so none may change.
// The arguments are not checked: package plan has already refused a name that is not one subject token.
package names

import "strconv"

// Root is the first token of every subject that belongs to a pipeline.
const Root = "ring"

// Prefix begins every subject that belongs to a pipeline.
func Prefix(pipeline string) string { return Root + "." + pipeline + "." }

// DeadLetters is the subject of a pipeline's dead letters.
func DeadLetters(pipeline string) string { return Prefix(pipeline) + "dead" }

// Lease is the subject on which a worker asks the others to renew their leases at once.
func Lease(pipeline string) string { return Prefix(pipeline) + "lease" }

// Control is the subject of one verb of `worker ctl`, or with "*" a filter for all.
func Control(pipeline, verb string) string { return Prefix(pipeline) + "ctl." + verb }

// InspectPrefix begins the reply subject of each request for records or state.
func InspectPrefix(pipeline string) string { return Prefix(pipeline) + "inspect." }

// Link is the subject on which a partition of a core pipeline receives frames from other stages.
func Link(pipeline, stage string, index int) string {
	return Prefix(pipeline) + "link." + partition(stage, index)
}

// LinkFilter matches the [Link] of every partition of a stage.
func LinkFilter(pipeline, stage string) string { return Prefix(pipeline) + "link." + stage + ".*" }

// Announcements is the subject on which a stage of a core pipeline says how far its event_time inputs have got.
func Announcements(pipeline, stage string) string { return Prefix(pipeline) + "seen." + stage }

// AnnouncementRequests is where a partition that may have missed a stage's [Announcements] asks for the last ones again.
func AnnouncementRequests(pipeline, stage string) string {
	return Announcements(pipeline, stage) + ".repeat"
}

// LogPrefix begins every internal subject of a durable pipeline's stream.
func LogPrefix(pipeline string) string { return Prefix(pipeline) + "log." }

// Frame is the subject on which earlier stages of a durable pipeline store records for a partition.
func Frame(pipeline, stage string, index int) string {
	return LogPrefix(pipeline) + "frame." + partition(stage, index)
}

// Tick is the subject on which an idle partition of a durable pipeline stores the time.
func Tick(pipeline, stage string, index int) string {
	return LogPrefix(pipeline) + "tick." + partition(stage, index)
}

// Watermark is the subject on which a partition of a durable pipeline stores its watermark for later stages.
func Watermark(pipeline, stage string, index int) string {
	return LogPrefix(pipeline) + "watermark." + partition(stage, index)
}

// WatermarkFilter matches the [Watermark] of every partition of a stage.
func WatermarkFilter(pipeline, stage string) string {
	return LogPrefix(pipeline) + "watermark." + stage + ".*"
}

// WatermarkRequest is the subject on which later stages of a durable pipeline ask a stage to bring its watermarks up to the clock.
func WatermarkRequest(pipeline, stage string) string { return LogPrefix(pipeline) + "wanted." + stage }

// StoredAnnouncements is what [Announcements] is to a core pipeline, for a durable one.
func StoredAnnouncements(pipeline, stage string) string { return LogPrefix(pipeline) + "seen." + stage }

// Commit is the subject of a partition's commit records.
func Commit(pipeline, stage string, index int) string {
	return LogPrefix(pipeline) + "commit." + partition(stage, index)
}

// ImportPosition is the subject that records how far a topic has been copied from a user's stream.
func ImportPosition(pipeline, topic string) string { return LogPrefix(pipeline) + "import." + topic }

// ImportRoot begins the [ImportPrefix] of every topic.
func ImportRoot(pipeline string) string { return LogPrefix(pipeline) + "input." }

// ImportPrefix stands before the subject of each message of a topic that is copied from a user's stream.
func ImportPrefix(pipeline, topic string) string { return ImportRoot(pipeline) + topic + "." }

// ResentPrefix begins every subject of the [ResentStream].
func ResentPrefix(pipeline string) string { return Prefix(pipeline) + "resent." }

func partition(stage string, index int) string { return stage + "." + strconv.Itoa(index) }

// Stream is the stream that holds a durable pipeline's log.
func Stream(pipeline string) string { return "RING_" + pipeline }

// SnapshotBucket is the object store that holds a pipeline's snapshots.
func SnapshotBucket(pipeline string) string { return Stream(pipeline) }

// LeaseBucket is the key-value bucket that says which worker runs which partition.
func LeaseBucket(pipeline string) string { return Stream(pipeline) + "_leases" }

// ResentStream is the stream that records which dead letters were sent in again.
func ResentStream(pipeline string) string { return "RINGRESENT_" + pipeline }

// The prefixes that NATS puts before a bucket's name, to make the name of its stream and its subjects.
const (
	KVStreamPrefix      = "KV_"
	KVSubjectPrefix     = "$KV."
	ObjectStreamPrefix  = "OBJ_"
	ObjectSubjectPrefix = "$O."
)
