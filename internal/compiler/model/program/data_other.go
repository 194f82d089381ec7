//go:build !linux

package program

func (p *Program) allocateData(bytes int) { p.Data = allocate(bytes) }
