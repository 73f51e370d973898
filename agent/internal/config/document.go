package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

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

type kind int

const (
	null kind = iota
	scalar
	sequence
	mapping
)

func (k kind) String() string {
	return [...]string{"nothing", "a single value", "a list", "keys and values"}[k]
}

// node is a YAML value with its aliases expanded. Scalars keep their text,
// so that 3.10 does not become 3.1.
type node struct {
	at   Position
	kind kind
	// key is set on the children of a mapping.
	key      string
	text     string
	children []*node
	// unsets marks a null that was laid over an earlier layer's value.
	unsets bool
}

func (n *node) child(key string) *node {
	if n != nil && n.kind == mapping {
		for _, c := range n.children {
			if c.key == key {
				return c
			}
		}
	}
	return nil
}

// document turns one layer's text into nodes.
type document struct {
	name     string
	values   int
	problems Problems
	// broken means that the layer's meaning is unknown, so checking its keys would mislead.
	broken bool
}

func (d *document) report(line int, message, suggestion string) {
	d.problems = append(d.problems, Problem{Position: Position{d.name, line}, Message: message, Suggestion: suggestion})
}

func (d *document) giveUp(line int, message, suggestion string) {
	if !d.broken {
		d.report(line, message, suggestion)
	}
	d.broken = true
}

// parse returns nil for a layer that is empty or broken.
func (d *document) parse(data []byte) *node {
	text := d.decodeText(data)
	if d.broken {
		return nil
	}
	var top *node
	for _, body := range d.syntax(text) {
		n := d.convert(body, 0)
		switch {
		case n.kind == null:
		case top != nil:
			d.giveUp(n.at.Line, "a second YAML document starts here", "remove the --- above it, or move it to a file in config.d")
		case n.kind != mapping:
			d.giveUp(n.at.Line, "found "+n.kind.String()+" where the configuration's keys should be", `start with "version: 1", with a space after the colon`)
		default:
			top = n
		}
	}
	if d.broken {
		return nil
	}
	return top
}

func (d *document) decodeText(data []byte) string {
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) ||
		len(data) > 3 && (data[0] == 0 && data[2] == 0 && data[1] != 0 || data[1] == 0 && data[3] == 0 && data[0] != 0) {
		d.giveUp(1, "the text is UTF-16", "save it as UTF-8")
		return ""
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, " \t")
		lines[i] = line
		content := strings.TrimLeft(line, " ")
		switch {
		case strings.HasPrefix(strings.TrimLeft(content, " \t"), "#") || strings.HasPrefix(line, "%YAML "):
			// The parser refuses comments in other encodings, and the directive for YAML 1.2.
			lines[i] = ""
		case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
			d.giveUp(i+1, "the text is not UTF-8", "save it as UTF-8")
		case strings.ContainsFunc(line, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
			d.giveUp(i+1, "the line has a control character", "retype it")
		case strings.HasPrefix(content, "```"):
			d.giveUp(i+1, "the line is a Markdown code fence", "remove it")
		case strings.HasPrefix(content, "\t"):
			d.giveUp(i+1, "the line is indented with a tab", "indent with spaces")
		case strings.HasPrefix(content, "\u00a0") || strings.Contains(content, ":\u00a0"):
			d.giveUp(i+1, "the line has a no-break space (U+00A0), as pasted from a web page", "retype its spaces")
		}
	}
	return strings.Join(lines, "\n")
}

// syntax returns the bodies of the text's YAML documents.
func (d *document) syntax(text string) (bodies []*yaml.Node) {
	// Counted before parsing, which takes hundreds of bytes a value.
	marks := 0
	for _, mark := range []string{":", "- ", "-\n", ",", "[", "{", "?"} {
		marks += strings.Count(text, mark)
	}
	if marks > maxValues {
		d.tooManyValues(0)
		return nil
	}
	bodies, _, complaint := parseYAML(text)
	if rest, ok := strings.CutPrefix(complaint, "unknown anchor '"); ok {
		name, _, _ := strings.Cut(rest, "'")
		d.giveUp(faultyLine(text), "no anchor is named "+quote(name), "define it above this line, or quote a value that starts with *")
	} else if complaint != "" {
		d.giveUp(faultyLine(text), "not valid YAML: "+complaint, "check the indentation, quotes and brackets here and just above")
	}
	return bodies
}

// parseYAML takes the line out of the parser's message, which is its only record of it.
func parseYAML(text string) (bodies []*yaml.Node, line int, complaint string) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return bodies, 0, ""
		} else if err != nil {
			complaint = strings.TrimPrefix(err.Error(), "yaml: ")
			if _, err := fmt.Sscanf(complaint, "line %d:", &line); err == nil {
				_, complaint, _ = strings.Cut(complaint, ": ")
			}
			return nil, line, complaint
		}
		bodies = append(bodies, doc.Content...)
	}
}

// faultyLine finds the first line at which the text draws its complaint.
// The parser itself often names the start of the enclosing block.
func faultyLine(text string) int {
	_, from, complaint := parseYAML(text)
	lines := strings.SplitAfter(text, "\n")
	from = min(max(from, 1), len(lines))
	return from + sort.Search(len(lines)-from, func(i int) bool {
		_, _, got := parseYAML(strings.Join(lines[:from+i], ""))
		return got == complaint
	})
}

func (d *document) tooManyValues(line int) {
	d.giveUp(line, fmt.Sprintf("more than %d values, counting what aliases repeat", maxValues), "check that this is an etcdboot configuration, and use fewer aliases")
}

func (d *document) convert(from *yaml.Node, depth int) *node {
	n := &node{at: Position{d.name, from.Line}}
	d.values++
	switch {
	case d.broken:
	case d.values > maxValues:
		d.tooManyValues(from.Line)
	case depth > maxDepth:
		d.giveUp(from.Line, fmt.Sprintf("values are nested more than %d deep", maxDepth), "check that this is an etcdboot configuration, and that no alias holds itself")
	case from.Kind == yaml.AliasNode:
		return d.convert(from.Alias, depth+1)
	case !strings.HasPrefix(from.ShortTag(), "!!"):
		d.giveUp(from.Line, "the YAML tag "+quote(from.Tag)+" means nothing here", "render the template first, or quote the value")
	case from.Kind == yaml.SequenceNode:
		n.kind = sequence
		for _, item := range from.Content {
			n.children = append(n.children, d.convert(item, depth+1))
		}
	case from.Kind == yaml.MappingNode:
		d.fill(n, from.Content, depth)
	case from.ShortTag() != "!!null":
		n.kind, n.text = scalar, strings.TrimSpace(from.Value)
	}
	return n
}

// fill makes n a mapping. Its own keys win over those that "<<" brings in.
func (d *document) fill(n *node, pairs []*yaml.Node, depth int) {
	n.kind = mapping
	var inherited []*node
	for pair := range slices.Chunk(pairs, 2) {
		key, value := d.convert(pair[0], depth+1), d.convert(pair[1], depth+1)
		merges := pair[0].ShortTag() == "!!merge"
		switch first := n.child(key.text); {
		case d.broken:
			return
		case merges && value.kind == sequence:
			inherited = append(inherited, value.children...)
		case merges:
			inherited = append(inherited, value)
		case key.kind != scalar:
			d.giveUp(key.at.Line, "found "+key.kind.String()+" where a key should be", "render the template first, or quote the key")
		case first != nil:
			d.report(key.at.Line, fmt.Sprintf("%s is already set on line %d", quote(key.text), first.at.Line), "keep one of them")
		default:
			value.key, value.at = key.text, key.at
			n.children = append(n.children, value)
		}
	}
	for _, from := range inherited {
		if from.kind != mapping {
			d.giveUp(from.at.Line, "<< was given "+from.kind.String(), "give it an alias of keys and values")
			return
		}
		for _, c := range from.children {
			if n.child(c.key) == nil {
				n.children = append(n.children, c)
			}
		}
	}
}
