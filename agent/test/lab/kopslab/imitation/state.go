package imitation

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protowire"
)

// state is the volume's file of that name. This codec is apart from the product's, so that each checks the other.
type state struct {
	New, Quarantined bool
	Token, Version   string
	Nodes            []node
}

type node struct {
	Name                                 string
	PeerURLs, ClientURLs, QuarantineURLs []string
}

func (s state) encode() []byte {
	cluster := appendTexts(nil, 5, s.Token)
	for _, n := range s.Nodes {
		fields := appendTexts(appendTexts(nil, 1, n.Name), 2, n.PeerURLs...)
		fields = appendTexts(appendTexts(fields, 3, n.ClientURLs...), 4, n.QuarantineURLs...)
		cluster = appendTexts(cluster, 7, string(appendFlag(fields, 5, true)))
	}
	data := appendTexts(appendFlag(nil, 1, s.New), 2, string(cluster))
	return appendFlag(appendTexts(data, 3, s.Version), 4, s.Quarantined)
}

func appendTexts(data []byte, field protowire.Number, texts ...string) []byte {
	for _, text := range texts {
		data = protowire.AppendString(protowire.AppendTag(data, field, protowire.BytesType), text)
	}
	return data
}

func appendFlag(data []byte, field protowire.Number, set bool) []byte {
	if !set {
		return data
	}
	return protowire.AppendVarint(protowire.AppendTag(data, field, protowire.VarintType), 1)
}

// fields are a message's texts and numbers.
type fields struct {
	texts   map[protowire.Number][]string
	numbers map[protowire.Number]uint64
}

func (f fields) text(field protowire.Number) (last string) {
	for _, last = range f.texts[field] {
	}
	return last
}

func split(message string) (fields, error) {
	f := fields{map[protowire.Number][]string{}, map[protowire.Number]uint64{}}
	for data := []byte(message); len(data) > 0; {
		field, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return f, protowire.ParseError(size)
		}
		switch value := data[protowire.SizeTag(field):size]; kind {
		case protowire.BytesType:
			text, _ := protowire.ConsumeString(value)
			f.texts[field] = append(f.texts[field], text)
		case protowire.VarintType:
			f.numbers[field], _ = protowire.ConsumeVarint(value)
		}
		data = data[size:]
	}
	return f, nil
}

func decodeState(data []byte) (state, error) {
	top, topErr := split(string(data))
	cluster, err := split(top.text(2))
	s := state{New: top.numbers[1] != 0, Quarantined: top.numbers[4] != 0, Token: cluster.text(5), Version: top.text(3)}
	for _, message := range cluster.texts[7] {
		n, nodeErr := split(message)
		s.Nodes, err = append(s.Nodes, node{n.text(1), n.texts[2], n.texts[3], n.texts[4]}), errors.Join(err, nodeErr)
	}
	return s, errors.Join(topErr, err)
}

// readState takes a missing file for an empty one.
func readState(volume string) (state, error) {
	data, err := os.ReadFile(filepath.Join(volume, "state"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state{}, err
	}
	s, err := decodeState(data)
	if err != nil {
		return s, fmt.Errorf("the state file is damaged: %w", err)
	}
	return s, nil
}

// write neither renames nor syncs, like the real one.
func (s state) write(volume string) error {
	return os.WriteFile(filepath.Join(volume, "state"), s.encode(), 0o600)
}
