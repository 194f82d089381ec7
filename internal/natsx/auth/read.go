package auth

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is several times a system's whole bundle of authorities.
const maxFileBytes = 4 << 20

var (
	reference = regexp.MustCompile(`(?is)^(file://|env://|op://|nsc://|data:)(.*)`)

	// inline matches a secret given in place of its file's name: PEM or credentials, a seed, a JWT, or base64 of those.
	inline = regexp.MustCompile(`\n|-----|S[A-Z2-7]{50}|eyJ[\w-]{10}|LS0tLS1|(?i:^data:)`)

	// encoded matches base64 or hex of any secret: a long value with no dot, that does not start at the root.
	encoded = regexp.MustCompile(`^(?i:file://|env://)?(?://|[\w+])[\w+/= -]{39,}$`)
)

// mayBeSecret reports whether a location names nothing that exists, and is no plausible name either.
func mayBeSecret(location string) bool {
	_, err := os.Stat(location)
	return err != nil && (inline.MatchString(location) || encoded.MatchString(location))
}

// describe names what is kept at a location, for an error.
func describe(what, location string) string {
	if mayBeSecret(location) {
		return "the " + what
	}
	return "the " + what + " " + location
}

// read returns the text at a location: a path, file://PATH, env://NAME or data:;base64,TEXT.
func read(what, location string) ([]byte, error) {
	text, err := fetch(location)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", describe(what, location), err)
	}
	return text, nil
}

func fetch(location string) ([]byte, error) {
	match := reference.FindStringSubmatch(location)
	if match == nil {
		return readFile(location)
	}
	switch scheme, rest := strings.ToLower(match[1]), match[2]; scheme {
	case "file://":
		return readFile(rest)
	case "env://":
		if text := os.Getenv(rest); text != "" {
			return []byte(text), nil
		}
		return nil, errors.New("that variable is not set")
	case "data:":
		_, digits, ok := strings.Cut(rest, ";base64,")
		if !ok {
			return nil, errors.New("write data:;base64,TEXT")
		}
		return base64.StdEncoding.DecodeString(digits)
	default:
		return nil, fmt.Errorf("the worker runs no program to look up %s; put the secret in a file or in env://NAME", scheme)
	}
}

func readFile(path string) ([]byte, error) {
	text, err := readAtMost(expand(path))
	if err != nil && mayBeSecret(path) {
		return nil, errors.New("there is no such file, and this looks like the secret itself; put it in a file or in env://NAME")
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err // the caller names the file
	}
	return text, err
}

func readAtMost(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is longer than %d MiB", maxFileBytes>>20)
	}
	return text, err
}

// expand does for $VAR and ~ in a context's paths what a shell does on a command line.
func expand(path string) string {
	if _, err := os.Stat(path); err == nil {
		return path
	}
	path = os.ExpandEnv(path)
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~") {
		return home + path[1:]
	}
	return path
}
