package saved

// Seal says where in its log a durable pipeline has taken the saved state over.
type Seal struct {
	Log string `json:"log"` // the stream's ID
	Seq uint64 `json:"seq"` // its last sequence at the time; a commit up to here is from an earlier durable period
}
