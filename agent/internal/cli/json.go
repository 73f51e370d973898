package cli

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func jsonEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder
}

// explanation is a document that holds other machines' words.
type explanation interface {
	statusOutput | planOutput | historyOutput
}

func printJSON[T explanation](w io.Writer, document T) error {
	var b strings.Builder
	if err := jsonEncoder(&b).Encode(document); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.JSON(b.String()))
	return err
}
