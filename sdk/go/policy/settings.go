package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// configure returns the defaults with the settings applied. An error names the setting.
func configure[P Policy](defaults P, settings string) (P, error) {
	var given map[string]json.RawMessage
	if err := json.Unmarshal([]byte(settings), &given); err != nil {
		return defaults, fmt.Errorf("settings: %w", err)
	}
	target := reflect.ValueOf(&defaults).Elem()
	if target.Kind() == reflect.Pointer && !target.IsNil() {
		target = own(target)
	}
	if target.Kind() != reflect.Struct {
		return defaults, fmt.Errorf("a policy must be a struct, and this is a %T", defaults)
	}

	err := setFields("settings", given, target)
	return defaults, err
}

// setFields sets the fields of a struct that are given, and leaves the rest.
func setFields(path string, given map[string]json.RawMessage, target reflect.Value) error {
	fields := settingsOf(target.Type())
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		field, isKnown := fields[name]
		if !isKnown {
			return fmt.Errorf("%s: unknown field `%s`, %s", path, name, expected(names))
		}
		if err := set(path+"."+name, given[name], ownField(target, field.Index)); err != nil {
			return err
		}
	}
	for _, name := range names {
		if given[name] == nil && fields[name].Tag.Get("shoal") == "required" {
			return fmt.Errorf("%s: missing field `%s`", path, name)
		}
	}
	return nil
}

// ownField is FieldByIndex, except that it copies each embedded struct that it reaches by a pointer.
func ownField(target reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		if target.Kind() == reflect.Pointer {
			target = own(target)
		}
		target = target.Field(i)
	}
	return target
}

// own points a pointer at a copy of its value, and returns the copy, so that the defaults never change.
func own(pointer reflect.Value) reflect.Value {
	fresh := reflect.New(pointer.Type().Elem())
	if !pointer.IsNil() {
		fresh.Elem().Set(pointer.Elem())
	}
	pointer.Set(fresh)
	return fresh.Elem()
}

// settingsOf names each exported field by its json tag, or else in lower case.
func settingsOf(policy reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(policy) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			name = strings.ToLower(field.Name)
		}
		if field.IsExported() && !field.Anonymous && name != "-" {
			fields[name] = field
		}
	}
	return fields
}

func expected(names []string) string {
	if len(names) == 0 {
		return "there are no fields"
	}
	return "expected `" + strings.Join(names, "` or `") + "`"
}
