package parquetsink

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// dayColumn is what readers make of the partitions' folders. It cannot start
	// with _, as the other added columns do, since some readers skip such folders.
	dayColumn = "change_day"

	fileSuffix    = ".parquet"
	secondsPerDay = 86_400
)

var (
	plainName = regexp.MustCompile(`^[a-z0-9]([a-z0-9_.-]{0,98}[a-z0-9_])?$`)
	notInName = regexp.MustCompile(`[^\pL\pN_.-]+`)
)

// folderName returns a name that no store, glob or reader takes for anything but
// text, and that differs for any two names also where letter case does not count.
func folderName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	readable := strings.TrimLeft(notInName.ReplaceAllString(name, "_"), "_.-")
	digest := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s~%x", strings.ToValidUTF8(readable[:min(len(readable), 100)], ""), digest[:6])
}

// A tableName is a table as events name it. A host's own has no source.
type tableName struct{ source, table string }

// partition returns the folder of the table's files for a day since 1970.
func (n tableName) partition(day int64) string {
	folder := folderName(n.table) + "/" + dayColumn + "=" + time.Unix(day*secondsPerDay, 0).UTC().Format(time.DateOnly) + "/"
	if n.source == "" {
		return folder
	}
	return folderName(n.source) + "/" + folder
}

// numbered returns a name that sorts by n.
func numbered(folder string, n uint64, suffix string) string {
	return fmt.Sprintf("%s%020d%s", folder, n, suffix)
}

// numberOf undoes numbered. It reports false for the names of others' files.
func numberOf(name, folder, suffix string) (n uint64, ok bool) {
	n, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(name, folder), suffix), 10, 64)
	return n, err == nil && name == numbered(folder, n, suffix)
}
