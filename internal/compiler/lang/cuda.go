package lang

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DeviceText returns a hand-written device handler's file as UTF-8 with plain line ends, however it was saved.
func DeviceText(src []byte) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(src))
	switch {
	case len(src) > MaxSourceBytes:
		return "", fmt.Errorf("a device handler's file holds at most %s; put data in a ring.Table", mebibytes(MaxSourceBytes))
	case err != nil || strings.ContainsRune(text, 0):
		return "", errors.New("a device handler is CUDA C++ source, but this is not text; save it as UTF-8")
	case strings.TrimSpace(text) == "":
		return "", errors.New("the device handler's file is empty; write the handler there, or remove the option cuda")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}

// BuiltInCUDA implements [Implementation].
func (k *Kernel) BuiltInCUDA() string { return k.CUDASource }

var cppWord, notInCppWord = regexp.MustCompile(`\w+`), regexp.MustCompile(`\W`)

// MissingInCUDA implements [Implementation]. Each function has the name of its Go method.
func (k *Kernel) MissingInCUDA(source string, ports []int) string {
	if strings.Contains(source, "##") { // a macro could make any name
		return ""
	}
	var needed []string
	for _, port := range ports {
		needed = append(needed, k.Handlers[port].Method.Name())
	}
	if k.Ticks {
		needed = append(needed, "Tick")
	}
	words := cppWord.FindAllString(source, -1)
	for _, name := range needed {
		if name = notInCppWord.ReplaceAllString(name, "_"); !slices.Contains(words, name) {
			return name
		}
	}
	return ""
}
