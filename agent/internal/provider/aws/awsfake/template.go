package awsfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// Policy is an IAM policy of Allow statements. Conditions are not evaluated.
type Policy struct {
	Statement []Statement
}

// Statement is one of a Policy's.
type Statement struct {
	Sid              string
	Action, Resource []Text
	Condition        map[string]map[string]json.RawMessage
}

// Text is a string in a template, written plainly or with Fn::Sub, Fn::Base64 or Ref.
type Text string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(t)) == nil {
		return nil
	}
	var function map[string]Text
	if err := json.Unmarshal(data, &function); err != nil {
		return err
	}
	if *t = cmp.Or(function["Fn::Sub"], function["Fn::Base64"]); *t == "" {
		*t = "${" + function["Ref"] + "}"
	}
	return nil
}

// Allows reports whether a statement covers the call.
func (p Policy) Allows(call Call) bool {
	service, _, _ := strings.Cut(call.Action, ":")
	const here = ":" + Region + ":111122223333:"
	arn := map[string]string{
		"s3":             "arn:aws:s3:::" + call.Resource,
		"ssm":            "arn:aws:ssm" + here + "parameter/" + strings.TrimPrefix(call.Resource, "/"),
		"route53":        "arn:aws:route53:::hostedzone/" + call.Resource,
		"cloudformation": stackID(call.Resource),
		"autoscaling":    "arn:aws:autoscaling" + here + "autoScalingGroup:0:autoScalingGroupName/" + call.Resource,
		"ec2":            "arn:aws:ec2" + here + strings.NewReplacer("vol-", "volume/vol-", "eni-", "network-interface/eni-").Replace(call.Resource),
	}[service]
	if call.Resource == "" || strings.HasPrefix(call.Resource, "arn:") {
		arn = call.Resource
	}
	return slices.ContainsFunc(p.Statement, func(s Statement) bool {
		return slices.Contains(s.Action, Text(call.Action)) && slices.ContainsFunc(s.Resource, func(pattern Text) bool {
			return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(string(pattern)), `\*`, ".*") + "$").MatchString(arn)
		})
	})
}

// Template is the part of a CloudFormation template that bears on the agent.
type Template struct {
	Parameters map[string]struct{ Default json.RawMessage }
	Resources  map[string]struct {
		Type           string
		DependsOn      []string
		CreationPolicy struct{ ResourceSignal struct{ Timeout string } }
		UpdatePolicy   struct {
			AutoScalingRollingUpdate struct {
				MinInstancesInService, MaxBatchSize int
				WaitOnResourceSignals               bool
				PauseTime                           string
			}
		}
		Properties struct {
			Tags                           []struct{ Key, Value Text }
			LifecycleHookSpecificationList []struct {
				LifecycleHookName, LifecycleTransition string
				HeartbeatTimeout                       int
			}
			Policies           []struct{ PolicyDocument Policy }
			LaunchTemplateData struct {
				UserData        Text
				MetadataOptions struct{ InstanceMetadataTags string }
			}
		}
	}

	t      testing.TB
	values map[string]string
}

// ReadTemplate reads a template in which references have these values, or else the parameters' defaults.
func ReadTemplate(t testing.TB, file string, values map[string]string) Template {
	t.Helper()
	template := Template{t: t, values: values}
	data, err := os.ReadFile(file)
	if err == nil {
		data, err = yaml.YAMLToJSON(data)
	}
	if err == nil {
		err = json.Unmarshal(data, &template)
	}
	if err != nil {
		t.Fatal(fmt.Errorf("%s: %w", file, err))
	}
	return template
}

var reference = regexp.MustCompile(`\$\{([^}]*)\}`)

func (t Template) fill(text Text) string {
	return reference.ReplaceAllStringFunc(string(text), func(match string) string {
		name := match[2 : len(match)-1]
		value := cmp.Or(t.values[name], strings.Trim(string(t.Parameters[name].Default), `"`), map[string]string{"AWS::Partition": "aws"}[name])
		if value == "" {
			t.t.Errorf("the template refers to %s, which has no value", name)
		}
		return value
	})
}

// UserData is what an instance gets from a launch template.
func (t Template) UserData(resource string) string {
	return t.fill(t.Resources[resource].Properties.LaunchTemplateData.UserData)
}

// TagsInMetadata reports whether a launch template puts an instance's tags in its metadata.
func (t Template) TagsInMetadata(resource string) bool {
	return t.Resources[resource].Properties.LaunchTemplateData.MetadataOptions.InstanceMetadataTags == "enabled"
}

// Tags are a resource's.
func (t Template) Tags(resource string) map[string]string {
	tags := map[string]string{}
	for _, tag := range t.Resources[resource].Properties.Tags {
		tags[t.fill(tag.Key)] = t.fill(tag.Value)
	}
	return tags
}

// Policy is a role's inline policy.
func (t Template) Policy(resource string) (p Policy) {
	for _, inline := range t.Resources[resource].Properties.Policies {
		for _, s := range inline.PolicyDocument.Statement {
			s.Resource = slices.Clone(s.Resource)
			for i, text := range s.Resource {
				s.Resource[i] = Text(t.fill(text))
			}
			p.Statement = append(p.Statement, s)
		}
	}
	return p
}
