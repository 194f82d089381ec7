package plan

// HasStage reports whether the pipeline has a stage of some name.
func (v Version) HasStage(name string) bool { return v["stage "+name+": partitions"] != "" }
