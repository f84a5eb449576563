package endpoint

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var notInName = regexp.MustCompile(`[^\w.]+`)

// Slug turns text into the readable part of a name.
func Slug(text string) string {
	text = notInName.ReplaceAllString(text, "-")
	return strings.Trim(text[:min(len(text), 60)], ".-")
}

// DefaultConsumerName names a consumer after its destination. Two that share
// a name would share a cursor and each miss events, so a digest of all that
// tells destinations apart follows the readable part. Credentials and tuning
// stay out of it, and may change.
func DefaultConsumerName(rawURL string, kind DestinationKind) string {
	var readable, identity string
	switch {
	case Scheme(rawURL) == StdoutScheme:
		return "stdout"
	case IsPath(rawURL):
		identity = Absolute(FilePath(rawURL))
		readable = Scheme(rawURL) + "-" + filepath.Base(identity)
	default:
		u, err := Parse(rawURL)
		if err != nil {
			return "invalid" // the destination will say why
		}
		query := u.Query()
		maps.DeleteFunc(query, func(name string, _ []string) bool {
			return kind.tuning != nil && kind.tuning.MatchString(name) ||
				!slices.Contains(kind.Identity, name) && !slices.Contains(kind.Identity, "*")
		})
		identity = strings.ToLower(u.Host) + strings.TrimSuffix(u.Path, "/") + "?" + query.Encode()
		// Aliases of a scheme reach the same place.
		readable = kind.Schemes[0] + "-" + strings.ToLower(u.Hostname())
		if !isWeb(rawURL) { // a webhook's path is often its secret
			readable += u.Path
		}
	}
	digest := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("%s-%x", Slug(readable), digest[:4])
}

func Absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
