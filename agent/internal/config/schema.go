package config

import (
	"encoding/json"
	"slices"
)

// schema is the part of JSON Schema that the configuration needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []json.RawMessage  `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Maximum     *int               `json:"maximum,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Others      *schema            `json:"additionalProperties,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	MaxItems    int                `json:"maxItems,omitempty"`
	Not         *schema            `json:"not,omitempty"`
}

// nothing is the schema that no value matches.
func nothing() *schema { return &schema{Not: &schema{}} }

func (s schema) nullable(description string) *schema {
	s.Description, s.Type = description, append(slices.Clone(s.Type), "null")
	if s.Enum != nil {
		s.Enum = append(slices.Clone(s.Enum), json.RawMessage("null"))
	}
	return &s
}

// holds reports whether key is one of this object's, or of this list's items.
func (s *schema) holds(key string) bool {
	return s.Properties[key] != nil || s.Items != nil && s.Items.holds(key)
}

// requiring marks keys that even a partial layer must give.
func (s shape) requiring(keys ...string) shape {
	s.schema.Required = keys
	return s
}

// Schema returns a JSON Schema for any one layer. It knows keys and the form of
// their values; only Build knows what is missing or at odds with another key.
func Schema() ([]byte, error) {
	s := newFile().shape().schema
	s.Dialect, s.Title = "https://json-schema.org/draft/2020-12/schema", "etcdboot configuration"
	data, err := json.MarshalIndent(s, "", "  ")
	return append(data, '\n'), err
}
