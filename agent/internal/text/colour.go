package text

import (
	"io"
	"os"

	"golang.org/x/term"
)

// Colour is an ANSI graphic rendition.
type Colour string

// The colours.
const (
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
)

// Painter adds colour if it is true.
type Painter bool

// IsTerminal reports whether w is a terminal that understands escape sequences.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// PainterFor paints only on a terminal, and not under NO_COLOR.
func PainterFor(w io.Writer) Painter { return Painter(IsTerminal(w) && os.Getenv("NO_COLOR") == "") }

// Paint returns s in a colour. No colour leaves it as it is.
func (p Painter) Paint(c Colour, s string) string {
	if !p || c == "" {
		return s
	}
	return "\x1b[" + string(c) + "m" + s + "\x1b[0m"
}
