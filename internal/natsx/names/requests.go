package names

// Intake is the subject on which the workers of a durable pipeline agree which of them takes its requests.
func Intake(pipeline string) string { return Prefix(pipeline) + "intake" }

// RequestPrefix stands before the subject of each message that a worker has taken and appended to a durable pipeline's log.
func RequestPrefix(pipeline string) string { return LogPrefix(pipeline) + "request." }

// Answer is one of the subjects on which a durable pipeline keeps answers for retries. With "*" it is a filter for all.
func Answer(pipeline, bucket string) string { return LogPrefix(pipeline) + "answer." + bucket }
