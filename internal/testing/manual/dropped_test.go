package manual

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func newInfo() *types.Info {
	return &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
}

// droppedErrors finds the calls whose error is not taken, goes to _, or is overwritten
// unread. A deferred call and printing are let be.
func droppedErrors(files *token.FileSet, file *ast.File, info *types.Info) (dropped []error) {
	// errorIn returns which of a call's results is an error, or -1.
	errorIn := func(e ast.Expr) int {
		call, isCall := e.(*ast.CallExpr)
		if !isCall || strings.HasPrefix(types.ExprString(call.Fun), "fmt.") {
			return -1
		}
		results := []types.Type{info.TypeOf(call)}
		if tuple, several := results[0].(*types.Tuple); several {
			results = nil
			for v := range tuple.Variables() {
				results = append(results, v.Type())
			}
		}
		return slices.Index(results, types.Universe.Lookup("error").Type())
	}
	drops := func(statement ast.Stmt, later []ast.Stmt) bool {
		switch s := statement.(type) {
		case *ast.ExprStmt:
			return errorIn(s.X) >= 0
		case *ast.GoStmt:
			return errorIn(s.Call) >= 0
		case *ast.AssignStmt:
			if i := errorIn(s.Rhs[0]); i >= 0 && i < len(s.Lhs) {
				name, isName := s.Lhs[i].(*ast.Ident)
				return isName && (name.Name == "_" || overwritten(name.Name, later))
			}
		}
		return false
	}
	ast.Inspect(file, func(n ast.Node) bool {
		var list []ast.Stmt
		switch n := n.(type) {
		case *ast.BlockStmt:
			list = n.List
		case *ast.CaseClause:
			list = n.Body
		case *ast.CommClause:
			list = n.Body
		}
		for i, s := range list {
			if drops(s, list[i+1:]) {
				dropped = append(dropped, fmt.Errorf("%s: an error is dropped", files.Position(s.Pos())))
			}
		}
		return true
	})
	return dropped
}

// overwritten reports whether the first of statements that mentions a name only assigns to it.
func overwritten(name string, statements []ast.Stmt) bool {
	mentions := func(n ast.Node) bool {
		for n := range ast.Preorder(n) {
			if id, isName := n.(*ast.Ident); isName && id.Name == name {
				return true
			}
		}
		return false
	}
	for _, s := range statements {
		if mentions(s) {
			assign, assigns := s.(*ast.AssignStmt)
			return assigns && !slices.ContainsFunc(assign.Rhs, func(e ast.Expr) bool { return mentions(e) })
		}
	}
	return false
}

// checkExamples looks at examples/, at each public package's Example functions, and at
// the code in its doc comment, which has no types to go by.
func (c *compiler) checkExamples(t *testing.T) {
	goCall := regexp.MustCompile(`(?m)^//\t+go \w+\.\w+\(.*`)
	packages := map[string][]*ast.File{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		base := path.Base(name)
		program := strings.HasPrefix(name, "examples/") && path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go")
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (base == ".git" || base == "internal"):
			return fs.SkipDir
		case !program && base != "example_test.go" && base != "doc.go":
			return nil
		}
		text, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		if line := goCall.Find(text); line != nil {
			t.Errorf("%s: an error is dropped: %s", name, line)
		}
		file, err := parser.ParseFile(c.files, name, text, 0)
		if base != "doc.go" {
			packages[path.Dir(name)] = append(packages[path.Dir(name)], file)
		}
		return err
	})
	if err != nil || packages["examples/quickstart"] == nil {
		t.Fatal("the examples cannot be read:", err)
	}
	for dir, files := range packages {
		// The compiler reports mistakes. Here they are names from other files.
		config, info := types.Config{Importer: c.importer, Error: func(error) {}}, newInfo()
		_, _ = config.Check(dir, c.files, files, info)
		for _, file := range files {
			for _, err := range droppedErrors(c.files, file, info) {
				t.Error(err)
			}
		}
	}
}
