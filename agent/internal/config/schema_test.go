package config

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

func schemaValidator(t *testing.T) func(text string) error {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	data, err := Schema()
	must(err)
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	must(err)
	compiler := jsonschema.NewCompiler()
	must(compiler.AddResource("schema.json", document))
	compiled, err := compiler.Compile("schema.json")
	must(err)
	return func(text string) error {
		data, err := yaml.YAMLToJSON([]byte(text))
		must(err)
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		must(err)
		return compiled.Validate(instance)
	}
}

func TestSchemaAgreesWithTheLoader(t *testing.T) {
	validate := schemaValidator(t)
	for text, valid := range map[string]bool{
		fullText(t):                                            true,
		minimal + `    ports: {client: "2379"}`:                true,
		minimal + "    etcd: {version: 3.7, runtime: null}":    true,
		minimal + "    etcd: {version: v3.7.4, flags: {a: 1}}": true,
		"platform: none":                                       true,
		"version: 2":                                           false,
		"platfrom: none":                                       false,
		"platform: gcp":                                        false,
		"clusters: [{name: Main}]":                             false,
		minimal + "    ports: {client: 0}":                     false,
		minimal + "    etcd: {version: vv3.7.4}":               false,
		minimal + "    etcd: {flags: {a: [1]}}":                false,
		minimal + "    backup: {store: /backup}":               false,
		minimal + "    replaceAfter: 20":                       false,
		minimal + "    volume: {mountOptions: noatime}":        false,
	} {
		_, loaderErr := Peek([]Layer{{"c.yaml", []byte(text)}})
		if schemaErr := validate(text); (schemaErr == nil) != valid || (loaderErr == nil) != valid {
			t.Errorf("%s\nwant valid=%v; the schema says %v; the loader says %v", text, valid, schemaErr, loaderErr)
		}
	}
}

const repository = "../../.."

func TestTheReferenceNamesEveryKey(t *testing.T) {
	page, err := os.ReadFile(repository + "/docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	var walk func(s *schema)
	walk = func(s *schema) {
		for key, child := range s.Properties {
			if !regexp.MustCompile("[`.]" + key + "[`.]").Match(page) {
				t.Errorf("docs/reference/configuration.md does not mention %s", key)
			}
			walk(child)
		}
		if s.Items != nil {
			walk(s.Items)
		}
	}
	walk(newFile().shape().schema)
}

// A block that has "version: 1" is a whole configuration. Any other that starts
// with #etcdboot or one of the top-level keys is a layer.
func TestExamplesInTheDocs(t *testing.T) {
	validate := schemaValidator(t)
	pages, err := filepath.Glob(repository + "/docs/*/*.md")
	if err != nil {
		t.Fatal(err)
	}
	fence := regexp.MustCompile("(?ms)^( *)```ya?ml\n(.*?)^ *```")
	ours := regexp.MustCompile(`^(#.*\n)*(#etcdboot\n|version: 1\b|(platform|pki|clusters|tinkerbell|aws|metrics|fleetLock|kubernetes):)`)
	whole := regexp.MustCompile(`(?m)^version: 1\b`)
	checked := 0
	for _, page := range append(pages, repository+"/README.md") {
		data, err := os.ReadFile(page)
		if err != nil {
			t.Error(err)
		}
		for _, block := range fence.FindAllStringSubmatch(string(data), -1) {
			text := strings.ReplaceAll("\n"+block[2], "\n"+block[1], "\n")[1:]
			if !ours.MatchString(text) {
				continue
			}
			checked++
			layers := []Layer{{filepath.Base(page), []byte(text)}}
			if _, err = Peek(layers); whole.MatchString(text) {
				_, err = Build(bare, layers)
			}
			if err == nil {
				err = validate(text)
			}
			if err != nil {
				t.Errorf("%s:\n%s%v", page, text, err)
			}
		}
	}
	if checked == 0 {
		t.Error("found no examples")
	}
}
