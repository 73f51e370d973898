package config

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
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
	anchors  map[string]*node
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
		case strings.HasPrefix(strings.TrimLeft(content, " \t"), "#"):
			// What a comment holds, in whatever encoding, is nobody's problem.
			lines[i] = ""
		case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
			d.giveUp(i+1, "the text is not UTF-8", "save it as UTF-8")
		case strings.HasPrefix(content, "\t"):
			d.giveUp(i+1, "the line is indented with a tab", "indent with spaces")
		case strings.HasPrefix(content, "\u00a0") || strings.Contains(content, ":\u00a0"):
			d.giveUp(i+1, "the line has a no-break space (U+00A0), as pasted from a web page", "retype its spaces")
		}
	}
	return strings.Join(lines, "\n")
}

// syntax returns the bodies of the text's YAML documents.
func (d *document) syntax(text string) (bodies []ast.Node) {
	const advice = "check the indentation, quotes and brackets on and above this line"
	// A panic in the parser would stop an agent that must run on its last good configuration.
	defer func() {
		if recover() != nil {
			d.giveUp(0, "the text is not valid YAML", "check its indentation, quotes and brackets")
		}
	}()
	if !d.withinLimits(text) {
		return nil
	}
	tokens := lexer.Tokenize(text)
	if !d.shallow(tokens) {
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		var located yaml.Error
		if errors.As(err, &located) && located.GetToken() != nil {
			d.giveUp(located.GetToken().Position.Line, "not valid YAML: "+located.GetMessage(), advice)
		} else {
			d.giveUp(0, "the text is not valid YAML", advice)
		}
		return nil
	}
	for _, doc := range file.Docs {
		if doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			bodies = append(bodies, doc.Body)
		}
	}
	return bodies
}

// withinLimits runs before the lexer and parser, which are slow and greedy on very many values.
func (d *document) withinLimits(text string) bool {
	marks := 0
	for _, mark := range []string{": ", ":\n", "- ", "-\n", ",", "[", "{", "]", "}", "&", "*", "!", "?"} {
		marks += strings.Count(text, mark)
	}
	if marks > maxValues {
		d.tooManyValues(0)
	}
	return !d.broken
}

func (d *document) shallow(tokens token.Tokens) bool {
	depth := 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			if depth++; depth > maxDepth {
				d.tooDeep(t.Position.Line)
			}
		case token.SequenceEndType, token.MappingEndType:
			depth--
		}
	}
	return !d.broken
}

func (d *document) tooManyValues(line int) {
	d.giveUp(line, fmt.Sprintf("more than %d values, counting what aliases repeat", maxValues), "check that this is an etcdboot configuration, and use fewer aliases")
}

func (d *document) tooDeep(line int) {
	d.giveUp(line, fmt.Sprintf("values are nested more than %d deep", maxDepth), "check that this is an etcdboot configuration")
}

func (d *document) admit(line, depth int) bool {
	if d.values++; d.values > maxValues {
		d.tooManyValues(line)
	} else if depth > maxDepth {
		d.tooDeep(line)
	}
	return !d.broken
}

func (d *document) convert(from ast.Node, depth int) *node {
	n := &node{at: Position{File: d.name}}
	if from == nil {
		return n
	}
	n.at.Line = from.GetToken().Position.Line
	if !d.admit(n.at.Line, depth) {
		return n
	}
	switch v := from.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		n = d.convert(v.Value, depth+1)
		d.anchors[v.Name.GetToken().Value] = n
	case *ast.AliasNode:
		name := v.Value.GetToken().Value
		if target, ok := d.anchors[name]; ok {
			return d.expand(target, n.at.Line, depth)
		}
		d.giveUp(n.at.Line, "no anchor is named "+quote(name), "define it above this line, or quote a value that starts with *")
	case *ast.TagNode:
		if !strings.HasPrefix(v.Start.Value, "!!") {
			d.giveUp(n.at.Line, "the YAML tag "+quote(v.Start.Value)+" means nothing here", "render the template first, or quote the value")
		}
		return d.convert(v.Value, depth+1)
	case *ast.MappingKeyNode:
		return d.convert(v.Value, depth+1)
	case *ast.SequenceNode:
		n.kind = sequence
		for _, item := range v.Values {
			n.children = append(n.children, d.convert(item, depth+1))
		}
	case *ast.MappingNode:
		d.fill(n, v.Values, depth)
	case *ast.MappingValueNode:
		d.fill(n, []*ast.MappingValueNode{v}, depth)
	case *ast.LiteralNode:
		n.kind, n.text = scalar, strings.TrimSpace(v.Value.Value)
	default:
		n.kind, n.text = scalar, strings.TrimSpace(from.GetToken().Value)
	}
	return n
}

func (d *document) expand(from *node, line, depth int) *node {
	n := &node{at: from.at, kind: from.kind, key: from.key, text: from.text}
	if d.admit(line, depth) {
		for _, c := range from.children {
			n.children = append(n.children, d.expand(c, line, depth+1))
		}
	}
	return n
}

// fill makes n a mapping. Its own keys win over those that "<<" brings in.
func (d *document) fill(n *node, pairs []*ast.MappingValueNode, depth int) {
	n.kind = mapping
	var inherited []*node
	for _, pair := range pairs {
		key, value := d.convert(pair.Key, depth+1), d.convert(pair.Value, depth+1)
		switch first := n.child(key.text); {
		case d.broken:
			return
		case pair.Key.IsMergeKey() && value.kind == sequence:
			inherited = append(inherited, value.children...)
		case pair.Key.IsMergeKey():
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
