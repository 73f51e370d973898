package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// shape is what a key may hold. One table of shapes both reads a
// configuration and describes it as a JSON Schema.
type shape struct {
	kind   yaml.Kind
	read   func(d *decoder, n *yaml.Node, key string)
	schema *schema
}

// Field is one key of an object, with its rule and its line in the schema.
type Field struct {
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
	// layerOf names the layer that a value came from.
	layerOf map[*yaml.Node]string
	// unsets holds the nulls that were laid over an earlier layer's value.
	unsets map[*yaml.Node]bool
}

func newDecoder() *decoder {
	return &decoder{given: map[string]Position{}, bad: map[string]bool{}, layerOf: map[*yaml.Node]string{}, unsets: map[*yaml.Node]bool{}}
}

func (d *decoder) at(n *yaml.Node) Position { return Position{d.layerOf[n], n.Line} }

func (d *decoder) reportAt(n *yaml.Node, key, message, suggestion string) {
	d.problems = append(d.problems, Problem{d.at(n), key, message, suggestion})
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

func (d *decoder) decode(s shape, n *yaml.Node, key string) {
	d.given[key] = d.at(n)
	if n.Kind != s.kind {
		d.reject(key, &fault{"found " + kindNames[n.Kind] + ", expected " + kindNames[s.kind], s.example()})
		return
	}
	s.read(d, n, key)
}

func (s shape) example() string {
	switch {
	case s.kind == yaml.SequenceNode:
		return `start each item with "- ", or write [a, b]`
	case s.kind == yaml.ScalarNode:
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
	return shape{yaml.ScalarNode, func(d *decoder, n *yaml.Node, key string) {
		if v, f := r.parse(textOf(n)); f != nil {
			d.reject(key, f)
		} else {
			*into = v
		}
	}, &r.schema}
}

// object skips keys with no value, which is how a layer unsets one.
func object(fields ...Field) shape {
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: nothing()}
	var names []string
	for _, f := range fields {
		names = append(names, f.name)
		s.Properties[f.name] = f.shape.schema.nullable(f.doc)
	}
	return shape{yaml.MappingNode, func(d *decoder, n *yaml.Node, key string) {
		for written, c := range entries(n) {
			if i := slices.Index(names, written); i < 0 {
				d.unknownKey(c, written, key, fields, names)
			} else if c.Kind != null {
				d.decode(fields[i].shape, c, subkey(key, written))
			}
		}
	}, s}
}

func (d *decoder) unknownKey(n *yaml.Node, written, parent string, fields []Field, names []string) {
	suggestion := suggestOneOf(written, names)
	if meant, ok := nearest(written, names); ok {
		// The key that was meant is not missing as well.
		if key := subkey(parent, meant); !d.has(key) {
			d.given[key], d.bad[key] = d.at(n), true
		}
	} else if i := slices.IndexFunc(fields, func(f Field) bool { return f.shape.schema.holds(written) }); i >= 0 {
		suggestion = fmt.Sprintf("it belongs under %q", names[i])
	}
	d.reportAt(n, parent, "unknown key "+quote(written), suggestion)
}

// optional allocates its object only when the key is given.
func optional[T interface {
	Volume | Backup | Discovery | PKI | Kops
}](into **T, shapeOf func(*T) shape) shape {
	v := new(T)
	s := shapeOf(v)
	return shape{s.kind, func(d *decoder, n *yaml.Node, key string) {
		*into = v
		s.read(d, n, key)
	}, s.schema}
}

type listItem interface {
	string | Member | ClientCert | fileCluster
}

func list[T listItem](into *[]T, limit int, shapeOf func(*T) shape) shape {
	return shape{yaml.SequenceNode, func(d *decoder, n *yaml.Node, key string) {
		if len(n.Content) > limit {
			d.reject(key, &fault{fmt.Sprintf("has %d items", len(n.Content)), fmt.Sprintf("list at most %d", limit)})
			return
		}
		*into = nil
		for i, c := range n.Content {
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
	return shape{yaml.MappingNode, func(d *decoder, n *yaml.Node, key string) {
		for written, c := range entries(n) {
			name, f := keys.parse(written)
			if _, twice := (*into)[name]; f == nil && twice {
				f = &fault{quote(name) + " is set twice", "keep one of them"}
			}
			if f != nil {
				d.reportAt(c, key, f.message, f.suggestion)
				continue
			}
			if c.Kind == null && d.unsets[c] {
				continue
			} else if c.Kind == null {
				d.reportAt(c, key, quote(written)+" has no value", `give it one, or write "" for an empty one`)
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
