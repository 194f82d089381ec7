package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// Version is what workers must agree on to share a pipeline. It maps the name of each
// part, such as "kernel score: parameter window", to a short value or a digest.
// It survives encoding/json.
type Version map[string]string

// Version describes the pipeline. Comments, formatting, the order of entries, file
// paths, backends and devices do not count. The first call reads every table through.
func (p *Plan) Version() Version { return p.version() }

// Digest is 16 hex digits that stand for all of v.
func (v Version) Digest() string { return digest(fmt.Appendf(nil, "%q", map[string]string(v))) }

// Differences returns a sentence for each part in which v and other differ.
// It calls v "here" and other "there".
func (v Version) Differences(other Version) []string {
	both := Version{}
	maps.Copy(both, other)
	maps.Copy(both, v)
	var found []string
	for _, part := range slices.Sorted(maps.Keys(both)) {
		here, isHere := v[part]
		switch there, isThere := other[part]; {
		case !isThere:
			found = append(found, fmt.Sprintf("%s is %s here, and absent there", part, here))
		case !isHere:
			found = append(found, fmt.Sprintf("%s is absent here, and %s there", part, there))
		case here != there:
			found = append(found, fmt.Sprintf("%s is %s here, and %s there", part, here, there))
		}
	}
	return found
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}
