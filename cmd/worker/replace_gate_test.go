package main

import (
	"os"
	"time"
)

// ticketGate names the file for which a gated ticket waits. Only a worker that has it knows the kernels for tickets.
const ticketGate = "RINGBUS_TEST_TICKET_GATE"

// awaitGate runs in a worker's process.
func awaitGate(gated bool) {
	if gated {
		println("a ticket waits at the gate")
	}
	for ; gated; time.Sleep(time.Millisecond) {
		_, err := os.Stat(os.Getenv(ticketGate))
		gated = err != nil
	}
}
