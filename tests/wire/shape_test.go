package wire

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// shape describes what encoding/json makes of a type. It holds none of the project's Go names, which may change.
func shape(t types.Type, indent string) string {
	methods := types.NewMethodSet(types.NewPointer(t))
	if named, ok := types.Unalias(t).(*types.Named); ok && named.Obj().Pkg() != nil && !strings.HasPrefix(named.Obj().Pkg().Path(), "quorate.dev/") {
		return types.TypeString(named, (*types.Package).Name)
	} else if methods.Lookup(nil, "MarshalText") != nil {
		return "text"
	}
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		return shape(t.Elem(), indent)
	case *types.Slice:
		return "[]" + shape(t.Elem(), indent)
	case *types.Map:
		return "map[" + shape(t.Key(), indent) + "]" + shape(t.Elem(), indent)
	case *types.Struct:
		lines := fields(t, indent+"  ")
		if slices.Sort(lines); len(lines) == 0 {
			return "{}"
		}
		return "{\n" + strings.Join(lines, "") + indent + "}"
	}
	return t.Underlying().String()
}

func fields(s *types.Struct, indent string) (lines []string) {
	for i := range s.NumFields() {
		field := s.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() && name == "" {
			lines = append(lines, fields(inner, indent)...)
		} else if field.Exported() && name != "-" {
			if name = cmp.Or(name, field.Name()); strings.Contains(options, "omit") {
				name += "?"
			}
			lines = append(lines, indent+name+": "+shape(field.Type(), indent)+"\n")
		}
	}
	return lines
}
