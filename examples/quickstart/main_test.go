package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestTheReadmeShowsThisProgram(t *testing.T) {
	source, err := os.ReadFile("main.go")
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile("../../README.md")
	if _, body, _ := bytes.Cut(source, []byte("package main\n")); err != nil || !bytes.Contains(readme, body) {
		t.Fatalf("README.md does not hold main.go: %v", err)
	}
}

func TestEachRunPrintsItsOwnChange(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	out, err := os.Create(filepath.Join(dir, "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	stdout := os.Stdout
	os.Stdout = out
	main()
	main()
	os.Stdout = stdout
	const line = "insert orders 7 {\"total\":12.5}\n"
	if got, err := os.ReadFile(out.Name()); string(got) != line+line {
		t.Fatalf("printed %q, %v", got, err)
	}
}
