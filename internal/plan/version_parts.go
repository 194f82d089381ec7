package plan

// HasStage reports whether the pipeline has a stage of some name.
func (v Version) HasStage(name string) bool { return v["stage "+name+": partitions"] != "" }

// KeyOf returns a topic's key as the file gives it, or "" if that is left to its subject.
func (v Version) KeyOf(topic string) string { return v["topic "+topic+": key"] }
