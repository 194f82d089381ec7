package plan

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/config"
)

var (
	secretName  = regexp.MustCompile(`(?i)PASS(WORD|WD|PHRASE)|(^|_)PASS(_|$)|TOKEN|SECRET|CRED|JWT|NKEY|NATS_SEED|(API|ACCESS|PRIVATE)_?KEY`)
	urlWithUser = regexp.MustCompile(`://.*@`)
)

// minSecretBytes keeps a value like "1" from being replaced all over a message.
const minSecretBytes = 4

// secrets holds the variables that a file has read and that look confidential, so that its messages can leave their values out.
type secrets []secret

type secret struct{ name, value string }

func (s *secrets) watch(lookup func(string) (string, bool)) func(string) (string, bool) {
	if lookup == nil {
		return nil
	}
	return func(name string) (string, bool) {
		value, set := lookup(name)
		if len(value) >= minSecretBytes && (secretName.MatchString(name) || urlWithUser.MatchString(value)) {
			*s = append(*s, secret{name, value})
		}
		return value, set
	}
}

// redact replaces each secret in the messages, plain or quoted, by ${NAME}. The longest goes first, since it may contain another.
func (s secrets) redact(list config.Errors) config.Errors {
	slices.SortFunc(s, func(a, b secret) int { return cmp.Compare(len(b.value), len(a.value)) })
	var pairs []string
	for _, secret := range s {
		reference, quoted := "${"+secret.name+"}", strconv.Quote(secret.value)
		pairs = append(pairs, secret.value, reference, quoted[1:len(quoted)-1], reference)
	}
	replacer := strings.NewReplacer(pairs...)
	for i := range list {
		list[i].Message = replacer.Replace(list[i].Message)
	}
	return list
}
