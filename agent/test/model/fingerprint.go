package model

import (
	"hash/maphash"
	"reflect"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// pool gives equal values the same pointer, so that worlds which hold them are comparable. A nil pool merges nothing.
type pool map[poolKey]any

type poolKey struct {
	kind reflect.Type
	sum  uint64
}

// keep returns a pointer to a value that nobody changes afterwards.
func keep[T any](p pool, value T) *T {
	if p == nil {
		return &value
	}
	key := poolKey{reflect.TypeFor[T](), fingerprint(reflect.ValueOf(&value))}
	if p[key] == nil {
		p[key] = &value
	}
	return p[key].(*T)
}

// forPeople are the fields of decide.Memory that only explain or pace, and tell no states apart.
// Of the last look, only the disk's state and record are used again, and the world has those.
var forPeople = map[string]bool{"pace": true, "status": true, "warnings": true, "news": true, "last": true, "vitals": true}

var (
	memoryType = reflect.TypeFor[decide.Memory]()
	textSeed   = maphash.MakeSeed()
)

func mix(sum, next uint64) uint64 { return maphash.Comparable(textSeed, [2]uint64{sum, next}) }

// fingerprint hashes all that a value holds or points to, exported or not.
func fingerprint(v reflect.Value) (sum uint64) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return mix(1, fingerprint(v.Elem()))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Type() != memoryType || !forPeople[v.Type().Field(i).Name] {
				sum = mix(sum, fingerprint(v.Field(i)))
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			sum = mix(sum, fingerprint(v.Index(i)))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			sum += mix(fingerprint(key), fingerprint(value))
		}
	case reflect.String:
		return maphash.String(textSeed, v.String())
	case reflect.Bool:
		if v.Bool() {
			return 1
		}
	default:
		if v.CanInt() {
			return uint64(v.Int())
		}
		return v.Uint()
	}
	return sum
}
