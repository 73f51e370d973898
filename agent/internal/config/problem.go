package config

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Position is a place in a layer. Line is 0 for the layer as a whole.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Problem is one thing that is wrong with a configuration.
type Problem struct {
	Position
	// Key is a path such as clusters[0].ports.peer, or empty.
	Key        string
	Message    string
	Suggestion string
}

func (p Problem) String() string {
	where := p.Position.String()
	if p.Key != "" {
		where += ": " + p.Key
	}
	return text.Plain(where + ": " + p.Message + "; " + p.Suggestion)
}

// Problems is the error for an invalid configuration, in the order of its lines.
type Problems []Problem

// ProblemIn is the error for a layer as a whole.
func ProblemIn(layer, message, suggestion string) Problems {
	return Problems{{Position{File: layer}, "", message, suggestion}}
}

// maxShown keeps a file that is no configuration at all from flooding the log.
const maxShown = 100

func (ps Problems) Error() string {
	if len(ps) == 1 {
		return ps[0].String()
	}
	lines := []string{fmt.Sprintf("the configuration has %d problems:", len(ps))}
	for _, p := range ps[:min(len(ps), maxShown)] {
		lines = append(lines, p.String())
	}
	if len(ps) > maxShown {
		lines = append(lines, fmt.Sprintf("and %d more", len(ps)-maxShown))
	}
	return strings.Join(lines, "\n")
}

func (ps Problems) sorted() Problems {
	slices.SortStableFunc(ps, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return slices.Compact(ps)
}

// fault is a Problem that does not know its place yet.
type fault struct{ message, suggestion string }

// quote shows a user's text, shortened, in a message.
func quote(text string) string {
	const limit = 80
	if strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "AGE-SECRET-KEY") {
		return "(a private key)"
	}
	if len(text) > limit {
		return strconv.Quote(text[:limit]) + "..."
	}
	return strconv.Quote(text)
}

// nearest finds the candidate that word is probably a slip for.
func nearest(word string, candidates []string) (best string, found bool) {
	fold := func(s string) string { return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(s)) }
	if len(word) > 64 {
		return "", false
	}
	limit := min(len(word)/2, 3) + 1
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(fold(word), fold(candidate)); distance < limit {
			best, found, limit = candidate, true, distance
		}
	}
	return best, found
}

func suggestOneOf(word string, candidates []string) string {
	if best, ok := nearest(word, candidates); ok {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "use one of " + strings.Join(candidates, ", ")
}
