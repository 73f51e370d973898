package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"sort"
	"strings"

	// Not goccy/go-yaml: it reads {etcdboot:role: etcd} as the key "etcdboot",
	// and drops whatever follows an empty document.
	"go.yaml.in/yaml/v3"
)

// Limits on a configuration.
const (
	// MaxSize bounds all layers together, in bytes.
	MaxSize = 1 << 20
	// MaxMembers bounds one cluster.
	MaxMembers = 9
	// maxValues bounds one layer's keys and values, with its aliases expanded.
	maxValues = 10_000
	maxDepth  = 32
)

// null is the kind that expand gives to a value that is left out.
const null yaml.Kind = 0

var kindNames = map[yaml.Kind]string{null: "nothing", yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "keys and values"}

// entries yields the keys and values of a mapping.
func entries(n *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		for pair := range slices.Chunk(n.Content, 2) {
			if n.Kind != yaml.MappingNode || !yield(pair[0].Value, pair[1]) {
				return
			}
		}
	}
}

func child(n *yaml.Node, key string) *yaml.Node {
	for name, value := range entries(n) {
		if name == key {
			return value
		}
	}
	return nil
}

func textOf(n *yaml.Node) string { return strings.TrimSpace(n.Value) }

func addChild(n *yaml.Node, key string, value *yaml.Node) {
	n.Content = append(n.Content, &yaml.Node{Value: key}, value)
}

// document reads one layer.
type document struct {
	*decoder
	name   string
	values int
	// broken means that the layer's meaning is unknown, so checking its keys would mislead.
	broken bool
}

func (d *document) giveUp(line int, message, suggestion string) {
	if !d.broken {
		d.problems = append(d.problems, Problem{Position{d.name, line}, "", message, suggestion})
	}
	d.broken = true
}

// meaningless matches lines that YAML ignores and the parser refuses: a comment or nothing after a tab, and the directive for YAML 1.2.
var meaningless = regexp.MustCompile(`(?m)^(?:[ \t]*#[^\r\n]*|%YAML [^\r\n]*|[ \t]+(\r?)$)`)

// parse returns nil for a layer that is empty.
func (d *document) parse(data []byte) (top *yaml.Node) {
	data = meaningless.ReplaceAll(data, []byte("$1"))
	bodies, complaint := parseYAML(data)
	if complaint != "" {
		// The parser names no line, or the start of the enclosing block. The first at which the text draws its complaint is the one.
		lines := bytes.SplitAfter(data, []byte("\n"))
		line := 1 + sort.Search(len(lines)-1, func(i int) bool {
			_, got := parseYAML(slices.Concat(lines[:i+1]...))
			return got == complaint
		})
		d.giveUp(line, fmt.Sprintf("not valid YAML: %.120s", parserPrefix.ReplaceAllString(complaint, "")),
			"check that this is UTF-8 text, with plain spaces and no tabs, and check the quotes and brackets here and just above")
	}
	for _, body := range bodies {
		switch n := d.expand(body, 0); {
		case n.Kind == null:
		case top != nil:
			d.giveUp(n.Line, "a second YAML document starts here", "remove the --- above it, or move it to a file in config.d")
		case n.Kind != yaml.MappingNode:
			d.giveUp(n.Line, "found "+kindNames[n.Kind]+" where the configuration's keys should be", `start with "version: 1", with a space after the colon`)
		default:
			top = n
		}
	}
	return top
}

var parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

func parseYAML(data []byte) (bodies []*yaml.Node, complaint string) {
	for parser := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := parser.Decode(&doc); errors.Is(err, io.EOF) {
			return bodies, ""
		} else if err != nil {
			return nil, err.Error()
		}
		bodies = append(bodies, doc.Content...)
	}
}

// expand copies a value without its aliases, so that a later layer can change one use of it.
// Scalars keep their text, so that 3.10 does not become 3.1.
func (d *document) expand(from *yaml.Node, depth int) *yaml.Node {
	n := &yaml.Node{Line: from.Line}
	d.layerOf[n] = d.name
	d.values++
	switch {
	case d.broken:
	case d.values > maxValues:
		d.giveUp(0, fmt.Sprintf("more than %d values, counting what aliases repeat", maxValues), "check that this is an etcdboot configuration, and use fewer aliases")
	case depth > maxDepth:
		d.giveUp(n.Line, fmt.Sprintf("values are nested more than %d deep", maxDepth), "check that this is an etcdboot configuration, and that no alias holds itself")
	case from.Kind == yaml.AliasNode:
		return d.expand(from.Alias, depth+1)
	case !strings.HasPrefix(from.ShortTag(), "!!"):
		d.giveUp(n.Line, "the YAML tag "+quote(from.Tag)+" means nothing here", "render the template first, or quote the value")
	case from.Kind == yaml.MappingNode:
		n.Kind = from.Kind
		d.fill(n, from.Content, depth)
	case from.ShortTag() != "!!null":
		n.Kind, n.Value = from.Kind, from.Value
		for _, item := range from.Content {
			n.Content = append(n.Content, d.expand(item, depth+1))
		}
	}
	return n
}

// fill gives a mapping its values, each on the line of its key. Its own keys win over those that "<<" brings in.
func (d *document) fill(n *yaml.Node, pairs []*yaml.Node, depth int) {
	var inherited []*yaml.Node
	for pair := range slices.Chunk(pairs, 2) {
		key, value := d.expand(pair[0], depth+1), d.expand(pair[1], depth+1)
		merges := pair[0].ShortTag() == "!!merge"
		switch first := child(n, key.Value); {
		case d.broken:
			return
		case merges && value.Kind == yaml.SequenceNode:
			inherited = append(inherited, value.Content...)
		case merges:
			inherited = append(inherited, value)
		case key.Kind != yaml.ScalarNode:
			d.giveUp(key.Line, "found "+kindNames[key.Kind]+" where a key should be", "render the template first, or quote the key")
		case first != nil:
			d.reportAt(key, "", fmt.Sprintf("%s is already set on line %d", quote(key.Value), first.Line), "keep one of them")
		default:
			value.Line = key.Line
			addChild(n, key.Value, value)
		}
	}
	for _, from := range inherited {
		if from.Kind != yaml.MappingNode {
			d.giveUp(from.Line, "<< was given "+kindNames[from.Kind], "give it an alias of keys and values")
		}
		for key, value := range entries(from) {
			if child(n, key) == nil {
				addChild(n, key, value)
			}
		}
	}
}
