package lakerow

import (
	"bytes"
	"testing"

	"github.com/parquet-go/parquet-go"
)

func TestALongValueStaysOutOfTheFooter(t *testing.T) {
	fields, long := []Field{{Name: "short"}, {Name: "long"}}, bytes.Repeat([]byte("x"), 1<<20)
	var file bytes.Buffer
	w := NewWriter(&file, Schema(fields))
	_, err := w.WriteRows([]parquet.Row{{fields[0].At(0, parquet.ValueOf("a")), fields[1].At(1, parquet.ByteArrayValue(long))}})
	if err != nil || w.Close() != nil || file.Len() > 2000 {
		t.Fatalf("the file has %d bytes: %v", file.Len(), err)
	}
	read, err := parquet.OpenFile(bytes.NewReader(file.Bytes()), int64(file.Len()))
	if err != nil {
		t.Fatal(err)
	}
	rows, reader := make([]parquet.Row, 1), read.RowGroups()[0].Rows()
	defer reader.Close()
	if n, _ := reader.ReadRows(rows); n != 1 || !bytes.Equal(rows[0][1].ByteArray(), long) {
		t.Error("the value did not come back")
	}
	if least := read.Metadata().RowGroups[0].Columns[0].MetaData.Statistics.MinValue; string(least) != "a" {
		t.Errorf("the short column's bound is %q", least)
	}
}
