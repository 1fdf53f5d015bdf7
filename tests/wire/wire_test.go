package wire

import (
	"bytes"
	"encoding/json"
	"flag"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write the golden files")

func TestTheJSONOfRoutesAndRecordsStays(t *testing.T) {
	routes, records := map[string]bool{}, map[string]bool{}
	found := map[string]map[string]bool{"Route": routes, "Record": records, "Table": records}
	eachFile(t, func(file *ast.File, info *types.Info) {
		ast.Inspect(file, func(n ast.Node) bool {
			e, _ := n.(ast.Expr)
			named, _ := types.Unalias(info.TypeOf(e)).(*types.Named)
			if named == nil || named.TypeArgs().Len() == 0 || found[named.Obj().Name()] == nil {
				return true
			}
			if _, generic := named.TypeArgs().At(0).(*types.TypeParam); !generic && constants(e, info) != "" {
				entry := constants(e, info) + "\n"
				for arg := range named.TypeArgs().Types() {
					entry += "  " + shape(arg, "  ") + "\n"
				}
				found[named.Obj().Name()][entry] = true
			}
			return false
		})
	})
	for file, entries := range map[string]map[string]bool{"routes.txt": routes, "records.txt": records} {
		require.NotEmpty(t, entries)
		path, got := filepath.Join("testdata", file), strings.Join(slices.Sorted(maps.Keys(entries)), "\n")
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
		}
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, string(want), got, path)
	}
}

// constants returns the constant strings in the expression that makes a route or a record: its path and its access, or its key.
func constants(e ast.Expr, info *types.Info) string {
	var texts []string
	ast.Inspect(e, func(n ast.Node) bool {
		part, _ := n.(ast.Expr)
		value := info.Types[part].Value
		if value != nil && value.Kind() == constant.String {
			texts = append(texts, constant.StringVal(value))
		}
		return value == nil
	})
	return strings.Join(texts, " ")
}

// eachFile visits the product's source, with its types.
func eachFile(t *testing.T, visit func(*ast.File, *types.Info)) {
	list := exec.Command("go", "list", "-export", "-deps", "-json=ImportPath,Dir,GoFiles,Export,DepOnly", "./pkg/...")
	list.Dir, list.Stderr = filepath.Join("..", ".."), os.Stderr
	out, err := list.Output()
	require.NoError(t, err)

	fset, exports := token.NewFileSet(), map[string]string{}
	checker := types.Config{Importer: importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	for listing := json.NewDecoder(bytes.NewReader(out)); listing.More(); { // each comes after its imports
		var p struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
			DepOnly                 bool
		}
		require.NoError(t, listing.Decode(&p))
		if exports[p.ImportPath] = p.Export; p.DepOnly {
			continue
		}
		var files []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			require.NoError(t, err)
			files = append(files, file)
		}
		info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
		_, err := checker.Check(p.ImportPath, fset, files, info)
		require.NoError(t, err, p.ImportPath)
		for _, file := range files {
			visit(file, info)
		}
	}
}
