package policy

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// set reads one value as its type needs, since `--set` cannot know the type.
// A struct keeps the fields that are not given. A list or a map is replaced whole.
func set(path string, text json.RawMessage, target reflect.Value) error {
	kind := target.Kind()
	switch {
	case string(text) == "null" && kind != reflect.Pointer && kind != reflect.Interface:
		return fmt.Errorf("%s: expected %s, found null", path, target.Type())
	case string(text) == "null" || readsItself(target):
		return decode(path, text, target)
	case kind == reflect.Pointer:
		return set(path, text, own(target))
	case kind == reflect.String && isNumberOrBool(text):
		return setString(path, string(text), target)
	case kind == reflect.Slice && text[0] != '{':
		return setList(path, text, target)
	case (kind == reflect.Struct || kind == reflect.Map) && text[0] == '{':
		return setTable(path, text, target)
	}
	return decode(path, text, target)
}

func setString(path, text string, target reflect.Value) error {
	// 1.10 has already become 1.1, so it would be the wrong text.
	if text != "true" && text != "false" && strings.ContainsAny(text, ".eE") {
		advice := "put it in double quotes"
		if key, ok := settable(path); ok {
			advice = fmt.Sprintf(`quote it, as in --set '%s="1.10"'`, key)
		}
		return fmt.Errorf("%s: %s is a number, and text is needed; %s", path, text, advice)
	}
	target.SetString(text)
	return nil
}

func setList(path string, text json.RawMessage, target reflect.Value) error {
	if isNumberOrBool(text) {
		target.Set(reflect.MakeSlice(target.Type(), 1, 1))
		return set(path, text, target.Index(0))
	}
	items, err := listItems(path, text, target.Type().Elem())
	if err != nil {
		return err
	}
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	for i, item := range items {
		if err := set(fmt.Sprintf("%s[%d]", path, i), item, target.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// listItems takes a JSON list, or a string with commas between its items.
func listItems(path string, text json.RawMessage, kind reflect.Type) (items []json.RawMessage, err error) {
	var words string
	if json.Unmarshal(text, &words) != nil {
		err = json.Unmarshal(text, &items)
		return items, err
	}
	// What a shell leaves of a JSON list that was not quoted.
	if strings.HasPrefix(strings.TrimSpace(words), "[") {
		advice := "give a list, or leave out the brackets"
		if key, ok := settable(path); ok {
			advice = fmt.Sprintf(`write --set %[1]s=a,b or --set '%[1]s=["a","b"]'`, key)
		}
		return nil, fmt.Errorf("%s: this is text that begins with `[`, and not a list; %s", path, advice)
	}
	for word := range strings.SplitSeq(words, ",") {
		if word = strings.TrimSpace(word); word == "" {
			continue
		}
		// An item stays text unless its type refuses that.
		item, err := json.Marshal(word)
		if err != nil {
			return nil, err
		}
		if isNumberOrBool([]byte(word)) && set(path, item, reflect.New(kind).Elem()) != nil {
			item = []byte(word)
		}
		items = append(items, item)
	}
	return items, nil
}

func setTable(path string, text json.RawMessage, target reflect.Value) error {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	kind := target.Type()
	if kind.Kind() == reflect.Struct {
		return setFields(path, given, target)
	}
	if kind.Key() != reflect.TypeFor[string]() {
		return decode(path, text, target)
	}
	target.Set(reflect.MakeMap(kind))
	for _, key := range slices.Sorted(maps.Keys(given)) {
		value := reflect.New(kind.Elem()).Elem()
		if err := set(path+"."+key, given[key], value); err != nil {
			return err
		}
		target.SetMapIndex(reflect.ValueOf(key), value)
	}
	return nil
}

// decode replaces a value by the rules of encoding/json.
func decode(path string, text json.RawMessage, target reflect.Value) error {
	target.SetZero()
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(target.Addr().Interface())
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		path = strings.TrimSuffix(path+"."+mistyped.Field, ".")
		return fmt.Errorf("%s: expected %s, found %s", path, mistyped.Type, mistyped.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func readsItself(target reflect.Value) bool {
	switch target.Addr().Interface().(type) {
	case json.Unmarshaler, encoding.TextUnmarshaler, *json.Number, *[]byte:
		return true
	}
	return false
}

func isNumberOrBool(text []byte) bool {
	return json.Valid(text) && !strings.ContainsRune(`"[{n`, rune(text[0]))
}

// settable gives the key if path is a whole setting, which is all that `--set` can give.
func settable(path string) (string, bool) {
	key := strings.TrimPrefix(path, "settings.")
	return key, !strings.ContainsAny(key, ".[")
}
