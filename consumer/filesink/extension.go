package filesink

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/codec/dbz"
	"github.com/walrill/walrill/internal/codec/packed"
)

const (
	// No lines can make a file of these kinds.
	binaryExtensions = "7z accdb arrow avro bin br bson bz2 cbor db db3 dbf doc docx duckdb feather gz gzip h5 hdf5 ipc lz lz4 lzma mdb " +
		"msgpack npy ods orc parq parquet pb pdf pickle pkl pq protobuf rar snappy sqlite sqlite3 sz tar tbz2 tgz txz xls xlsb xlsm xlsx xz z zip zst zstd"
	// A format of the user's may write these.
	textExtensions = "csv geojson htm html ini psv sql tab toml tsv xml yaml yml"
)

// checkExtension refuses a name that promises what format does not write.
func checkExtension(path string, format consumer.Format) error {
	refused, writes := binaryExtensions, "lines of text"
	switch format.(type) {
	case nil, consumer.JSON, *consumer.JSON, *dbz.Encoder:
		refused, writes = refused+" "+textExtensions, "JSON lines"
	}
	inner := path
	if packed.For(path) != nil {
		inner = strings.TrimSuffix(path, filepath.Ext(path))
	}
	extension := strings.TrimPrefix(filepath.Ext(inner), ".")
	if !slices.Contains(strings.Fields(refused), strings.ToLower(extension)) {
		return nil
	}
	remedy := "end the name in .jsonl, .jsonl.gz or .jsonl.zst"
	if strings.EqualFold(extension, "parquet") {
		remedy += ", or for Parquet files write parquet:DIR"
	}
	return fmt.Errorf("file %s: its name promises the %s format, and it would get %s; %s", path, strings.ToLower(extension), writes, remedy)
}
