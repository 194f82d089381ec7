package lang

// TickForgets reports whether the kernel has a Tick that can reach c.Forget, and so ends its keys by itself.
func (k *Kernel) TickForgets() bool { return k.Tick != nil && k.File.functions[k.Tick].Forgets }
