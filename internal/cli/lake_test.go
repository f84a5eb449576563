package cli

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestParquet(t *testing.T) {
	s := newSandbox(t)
	s.write("w.yaml", "dir: d\nsources: {s: 'counter://h?rows=3'}\nconsumers: {lake: {url: 'parquet:lake/', roll_interval: 1h}}")
	s.run(0, "check --config ~/w.yaml")
	s.run(0, "run --once --config ~/w.yaml")
	if files, _ := filepath.Glob(s.path("lake/s/*/*/*.parquet")); len(files) != 1 {
		t.Errorf("--once left the files %q", files)
	}
	s.fails(1, "run --once --dir ~/d --to parquet:~/lake", `consumer "lake" writes there`)
	for line, want := range map[string]string{
		"run --dir ~/d --to iceberg:lake":                               "go -C lake install",
		"verify --from counter://h --to iceberg+https://h":              "go -C lake install",
		"run --dir ~/d --to parquet+s3://k:hunter1@bucket --parallel 2": "one writer",
		"apply --group g --from nats://127.0.0.1:1 --to parquet:x":      "walrill follow",
		"run --dir ~/d --to parquet:s3://k:hunter1@bucket":              "parquet+s3://",
	} {
		if _, stderr := s.run(2, line); !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter1") {
			t.Errorf("%s: %s", line, stderr)
		}
	}
}
