package resident

import (
	"maps"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// digest names a key together with this runtime.
func digest(key []string) string {
	sources := Sources()
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		key = append(slices.Clip(key), name, sources[name])
	}
	return buildcache.Digest(key)
}
