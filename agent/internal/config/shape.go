package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// shape is what a key may hold. One table of shapes both reads a
// configuration and describes it as a JSON Schema.
type shape struct {
	kind   kind
	read   func(d *decoder, n *node, key string)
	schema *schema
}

// field is one key of an object.
type field struct {
	name, doc string
	shape     shape
}

// rule checks a scalar and converts it.
type rule[T comparable] struct {
	parse  func(text string) (T, *fault)
	schema schema
}

// decoder gathers problems, and remembers where each key was set.
type decoder struct {
	problems Problems
	given    map[string]Position
	// bad keys have been reported, and raise no follow-on problems.
	bad map[string]bool
}

func (d *decoder) has(key string) bool {
	_, ok := d.given[key]
	return ok
}

// report places a problem at the key, or at its nearest parent that was written.
func (d *decoder) report(key, message, suggestion string) {
	at := key
	for !d.has(at) && at != "" {
		at = at[:max(strings.LastIndexAny(at, ".["), 0)]
	}
	if !d.bad[at] {
		d.problems = append(d.problems, Problem{d.given[at], key, message, suggestion})
	}
}

func (d *decoder) reject(key string, f *fault) {
	d.report(key, f.message, f.suggestion)
	d.bad[key] = true
}

func (d *decoder) decode(s shape, n *node, key string) {
	d.given[key] = n.at
	if n.kind != s.kind {
		d.reject(key, &fault{"found " + n.kind.String() + ", expected " + s.kind.String(), s.example()})
		return
	}
	s.read(d, n, key)
}

func (s shape) example() string {
	switch {
	case s.kind == sequence:
		return `start each item with "- ", or write [a, b]`
	case s.kind == scalar:
		return "write the value after the colon, in quotes if it has brackets"
	case len(s.schema.Properties) > 0:
		return "its keys are " + strings.Join(slices.Sorted(maps.Keys(s.schema.Properties)), ", ")
	}
	return "write {key: value}"
}

func subkey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

func value[T comparable](into *T, r rule[T]) shape {
	return shape{scalar, func(d *decoder, n *node, key string) {
		if v, f := r.parse(n.text); f != nil {
			d.reject(key, f)
		} else {
			*into = v
		}
	}, &r.schema}
}

// object skips keys with no value, which is how a layer unsets one.
func object(fields ...field) shape {
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: nothing()}
	var names []string
	for _, f := range fields {
		names = append(names, f.name)
		s.Properties[f.name] = f.shape.schema.nullable(f.doc)
	}
	return shape{mapping, func(d *decoder, n *node, key string) {
		for _, c := range n.children {
			if i := slices.Index(names, c.key); i < 0 {
				d.unknownKey(c, key, fields, names)
			} else if c.kind != null {
				d.decode(fields[i].shape, c, subkey(key, c.key))
			}
		}
	}, s}
}

func (d *decoder) unknownKey(n *node, parent string, fields []field, names []string) {
	suggestion := suggestOneOf(n.key, names)
	if meant, ok := nearest(n.key, names); ok {
		// The key that was meant is not missing as well.
		if key := subkey(parent, meant); !d.has(key) {
			d.given[key], d.bad[key] = n.at, true
		}
	} else if i := slices.IndexFunc(fields, func(f field) bool { return f.shape.schema.holds(n.key) }); i >= 0 {
		suggestion = fmt.Sprintf("it belongs under %q", names[i])
	}
	d.problems = append(d.problems, Problem{n.at, parent, "unknown key " + quote(n.key), suggestion})
}

// optional allocates its object only when the key is given.
func optional[T interface {
	Volume | Backup | Discovery | PKI
}](into **T, shapeOf func(*T) shape) shape {
	v := new(T)
	s := shapeOf(v)
	return shape{s.kind, func(d *decoder, n *node, key string) {
		*into = v
		s.read(d, n, key)
	}, s.schema}
}

type listItem interface {
	string | Member | ClientCert | fileCluster
}

func list[T listItem](into *[]T, limit int, shapeOf func(*T) shape) shape {
	return shape{sequence, func(d *decoder, n *node, key string) {
		if len(n.children) > limit {
			d.reject(key, &fault{fmt.Sprintf("has %d items", len(n.children)), fmt.Sprintf("list at most %d", limit)})
			return
		}
		*into = nil
		for i, c := range n.children {
			var item T
			d.decode(shapeOf(&item), c, fmt.Sprintf("%s[%d]", key, i))
			*into = append(*into, item)
		}
	}, &schema{Type: []string{"array"}, Items: shapeOf(new(T)).schema, MaxItems: limit}}
}

const maxListItems = 100

func texts(into *[]string, r rule[string]) shape {
	return list(into, maxListItems, func(item *string) shape { return value(item, r) })
}

// table is a mapping whose keys are the user's own.
func table(into *map[string]string, keys, values rule[string]) shape {
	return shape{mapping, func(d *decoder, n *node, key string) {
		for _, c := range n.children {
			name, f := keys.parse(c.key)
			if _, twice := (*into)[name]; f == nil && twice {
				f = &fault{quote(name) + " is set twice", "keep one of them"}
			}
			if f != nil {
				d.problems = append(d.problems, Problem{c.at, key, f.message, f.suggestion})
				continue
			}
			if c.kind == null && c.unsets {
				continue
			} else if c.kind == null {
				d.problems = append(d.problems, Problem{c.at, key, quote(c.key) + " has no value", `give it one, or write "" for an empty one`})
				continue
			}
			var text string
			d.decode(value(&text, values), c, subkey(key, name))
			if *into == nil {
				*into = map[string]string{}
			}
			(*into)[name] = text
		}
	}, &schema{Type: []string{"object"}, Others: values.schema.nullable("")}}
}
