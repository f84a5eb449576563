package main

import (
	"bytes"
	"fmt"
	"go/constant"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/txtar"
)

const heading = "The Go API that Walrill promises. Written by scripts/api record.\n\n"

// An outliner collects the declarations that a user can reach: what the public
// packages export, and each unexported or internal type that those expose.
type outliner struct {
	module *module
	files  map[*types.Package]*file
}

// A file is one package's outline.
type file struct {
	*outliner
	pkg     *types.Package
	imports map[string]bool
	decls   map[string]string // by name
}

// outline returns m's API as a txtar archive with one file of Go for each package.
func outline(m *module) []byte {
	o := &outliner{m, map[*types.Package]*file{}}
	for _, pkg := range m.public {
		for _, name := range pkg.Scope().Names() {
			if obj := pkg.Scope().Lookup(name); obj.Exported() {
				o.declare(obj)
			}
		}
	}
	archive := &txtar.Archive{Comment: []byte(heading)}
	for pkg, f := range o.files {
		archive.Files = append(archive.Files, txtar.File{Name: pkg.Path(), Data: f.source()})
	}
	slices.SortFunc(archive.Files, func(a, b txtar.File) int { return strings.Compare(a.Name, b.Name) })
	return append(bytes.TrimSpace(txtar.Format(archive)), '\n')
}

func (f *file) source() []byte {
	text := fmt.Appendf(nil, "package %s\n", f.pkg.Name())
	for _, path := range slices.Sorted(maps.Keys(f.imports)) {
		text = fmt.Appendf(text, "import %q\n", path)
	}
	for _, name := range slices.Sorted(maps.Keys(f.decls)) {
		text = fmt.Appendln(text, f.decls[name])
	}
	return append(text, '\n')
}

// declare adds obj to its package's file, if it is the module's and not yet there.
func (o *outliner) declare(obj types.Object) {
	pkg, name := obj.Pkg(), obj.Name()
	if pkg == nil || !o.module.owns(pkg.Path()) {
		return
	}
	if o.files[pkg] == nil {
		o.files[pkg] = &file{o, pkg, map[string]bool{}, map[string]string{}}
	}
	f := o.files[pkg]
	if _, ok := f.decls[name]; ok {
		return
	}
	f.decls[name] = "" // a type may refer to itself
	switch obj := obj.(type) {
	case *types.Const:
		f.decls[name] = f.constant(obj)
	case *types.Var:
		f.decls[name] = "var " + name + " " + f.spell(obj.Type())
	case *types.Func:
		f.decls[name] = "func " + f.function(obj) + " {}"
	case *types.TypeName:
		f.decls[name] = "type " + name + f.definition(obj.Type())
	}
}

func (f *file) constant(c *types.Const) string {
	name, value := c.Name(), c.Val().ExactString()
	if c.Val().Kind() == constant.Float {
		value = "1.0 * " + value // which may be a fraction of integers
	}
	switch basic, ok := c.Type().(*types.Basic); {
	case !ok || basic.Info()&types.IsUntyped == 0:
		name += " " + f.spell(c.Type())
	case basic.Kind() == types.UntypedRune:
		value = `'\x00' + ` + value
	}
	return "const " + name + " = " + value
}

func (f *file) function(fn *types.Func) string {
	return fn.Name() + strings.TrimPrefix(f.spell(fn.Type()), "func")
}

// definition returns what follows a type's name: its parameters, its body and its methods.
func (f *file) definition(t types.Type) string {
	if alias, ok := t.(*types.Alias); ok {
		return f.parameters(alias.TypeParams()) + " = " + f.spell(alias.Rhs())
	}
	named := t.(*types.Named)
	text := f.parameters(named.TypeParams()) + " " + f.body(named.Underlying())
	byName := func(a, b *types.Func) int { return strings.Compare(a.Name(), b.Name()) }
	for _, method := range slices.SortedFunc(named.Methods(), byName) {
		if method.Exported() {
			text += fmt.Sprintf("\nfunc (%s) %s {}", f.spell(method.Signature().Recv().Type()), f.function(method))
		}
	}
	return text
}

func (f *file) parameters(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var all []string
	for p := range list.TypeParams() {
		all = append(all, p.Obj().Name()+" "+f.spell(p.Constraint()))
	}
	return "[" + strings.Join(all, ", ") + "]"
}

// body spells a struct or an interface with a member on each line.
func (f *file) body(t types.Type) string {
	var kind string
	var members []string
	switch t := t.(type) {
	case *types.Struct:
		kind, members = "struct", f.fields(t)
	case *types.Interface:
		kind = "interface"
		for embedded := range t.EmbeddedTypes() {
			members = append(members, f.spell(embedded))
		}
		for method := range t.ExplicitMethods() {
			members = append(members, f.function(method))
		}
	default:
		return f.spell(t)
	}
	if len(members) == 0 {
		return kind + "{}"
	}
	return kind + " {\n\t" + strings.Join(members, "\n\t") + "\n}"
}

// fields keeps of a struct's unexported fields only what a user can notice:
// what they promote, and whether they rule out ==.
func (f *file) fields(s *types.Struct) (fields []string) {
	canCompare := true
	for field := range s.Fields() {
		switch {
		case field.Embedded():
			fields = append(fields, f.spell(field.Type()))
		case field.Exported():
			fields = append(fields, field.Name()+" "+f.spell(field.Type()))
		case !types.Comparable(field.Type()):
			canCompare = false
		}
	}
	if !canCompare {
		fields = append(fields, "_ [0]func()")
	}
	return fields
}

// compilersName matches the results of a function that ranges over a function.
var compilersName = regexp.MustCompile(`#rv\d+`)

// spell returns t as Go, and declares or imports all that it names.
func (f *file) spell(t types.Type) string {
	f.reach(t)
	text := types.TypeString(t, func(pkg *types.Package) string {
		if pkg == f.pkg {
			return ""
		}
		f.imports[pkg.Path()] = true
		return pkg.Name()
	})
	return compilersName.ReplaceAllString(text, "_")
}

// reach declares the named types within t.
func (o *outliner) reach(t types.Type) {
	switch t := t.(type) {
	case interface { // a defined type or an alias
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}:
		o.declare(t.Obj())
		for arg := range t.TypeArgs().Types() {
			o.reach(arg)
		}
	case *types.Map:
		o.reach(t.Key())
		o.reach(t.Elem())
	case interface{ Elem() types.Type }:
		o.reach(t.Elem())
	case *types.Signature:
		for p := range t.TypeParams().TypeParams() {
			o.reach(p.Constraint())
		}
		o.reach(t.Params())
		o.reach(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			o.reach(v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			o.reach(field.Type())
		}
	case *types.Interface:
		for embedded := range t.EmbeddedTypes() {
			o.reach(embedded)
		}
		for method := range t.ExplicitMethods() {
			o.reach(method.Type())
		}
	case *types.Union:
		for term := range t.Terms() {
			o.reach(term.Type())
		}
	}
}
