package inflight

import "math"

// NoInput is the Input of a record that a test has put on a private topic.
const NoInput = math.MaxInt32
