package config

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// combine lays each layer over those before it. It returns nil if one has no clear meaning.
func (d *decoder) combine(layers []Layer) *yaml.Node {
	top := &yaml.Node{Kind: yaml.MappingNode, Line: 1}
	size, broken := 0, false
	for i, layer := range layers {
		if size += len(layer.Data); size > MaxSize {
			d.problems = tooLarge(layer.Name)
			return nil
		}
		if i == 0 {
			d.layerOf[top] = layer.Name
		}
		doc := document{decoder: d, name: layer.Name}
		if n := doc.parse(layer.Data); n != nil {
			d.overlay(top, n, true)
		}
		broken = broken || doc.broken
	}
	if broken {
		return nil
	}
	return top
}

// overlay merges mappings key by key and clusters by name, and replaces all else.
func (d *decoder) overlay(under, over *yaml.Node, top bool) {
	for key, value := range entries(over) {
		switch old := child(under, key); {
		case old == nil:
			addChild(under, key, value)
		case old.Kind == yaml.MappingNode && value.Kind == old.Kind:
			d.overlay(old, value, false)
		case top && key == "clusters" && old.Kind == yaml.SequenceNode && value.Kind == old.Kind:
			d.overlayClusters(old, value)
		default:
			under.Content[slices.Index(under.Content, old)] = value
			d.unsets[value] = value.Kind == null
		}
	}
}

func (d *decoder) overlayClusters(under, over *yaml.Node) {
	// Each earlier cluster matches once, so that a name repeated in one layer is still reported.
	earlier := slices.Clone(under.Content)
	for _, cluster := range over.Content {
		name := child(cluster, "name")
		i := slices.IndexFunc(earlier, func(c *yaml.Node) bool {
			return name != nil && child(c, "name") != nil && textOf(child(c, "name")) == textOf(name)
		})
		if i < 0 {
			under.Content = append(under.Content, cluster)
			continue
		}
		d.overlay(earlier[i], cluster, false)
		earlier = slices.Delete(earlier, i, i+1)
	}
}
