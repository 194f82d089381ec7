package egress

// printLogs passes on the lines of c.Log of the origin that has just been published. A replay has had them once already.
func (e *Egress) printLogs() {
	for line := e.Outlet.NextLog(e.next); line != nil; line = e.Outlet.NextLog(e.next) {
		if e.Sink.Replaying() {
			line.Discard()
		} else {
			e.logs.Print(line)
		}
	}
}
