package policy

import (
	"encoding/json"
	"errors"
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
		own := reflect.New(target.Type().Elem())
		own.Elem().Set(target.Elem())
		target.Set(own)
		target = own.Elem()
	}
	if target.Kind() != reflect.Struct {
		return defaults, fmt.Errorf("a policy must be a struct, and this is a %T", defaults)
	}

	fields := settingsOf(target.Type())
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		field, isKnown := fields[name]
		if !isKnown {
			return defaults, fmt.Errorf("settings: unknown field `%s`, %s", name, expected(names))
		}
		value, err := decode("settings."+name, given[name], field.Type)
		if err != nil {
			return defaults, err
		}
		target.FieldByIndex(field.Index).Set(value)
	}
	for _, name := range names {
		if given[name] == nil && fields[name].Tag.Get("shoal") == "required" {
			return defaults, fmt.Errorf("settings: missing field `%s`", name)
		}
	}
	return defaults, nil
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

// decode makes a new value, so that a map that is given replaces the default and does not join it.
func decode(path string, text json.RawMessage, kind reflect.Type) (reflect.Value, error) {
	value := reflect.New(kind)
	if string(text) == "null" && kind.Kind() != reflect.Pointer && kind.Kind() != reflect.Interface {
		return value, fmt.Errorf("%s: expected %s, found null", path, kind)
	}
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(value.Interface())
	var mistyped *json.UnmarshalTypeError
	if errors.As(err, &mistyped) {
		path = strings.TrimSuffix(path+"."+mistyped.Field, ".")
		return value, fmt.Errorf("%s: expected %s, found %s", path, mistyped.Type, mistyped.Value)
	}
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value.Elem(), nil
}
