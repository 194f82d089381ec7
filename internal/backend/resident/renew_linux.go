package resident

// Renew ends the worker-cuda, with any partition that is still in it. The next Start begins another.
func (s *cudaSite) Renew() {
	child := <-s.current
	defer func() { s.current <- child }()
	child.kill()
	<-child.exited
}
