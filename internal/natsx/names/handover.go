package names

// Handover is a subject on which a worker takes the requests of a hand-over, or their answers. With "*" it is a filter for all.
func Handover(pipeline, token string) string { return Prefix(pipeline) + "handover." + token }
