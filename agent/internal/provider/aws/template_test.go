package aws

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"net/textproto"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
)

const images = "../../../../images/aws/"

// readTemplate gives the template the placeholders of policy.json.
func readTemplate(t *testing.T) awsfake.Template {
	return awsfake.ReadTemplate(t, images+"template.yaml", map[string]string{
		"AWS::StackName": "STACK", "Backups": "bucket", "CAPath": "CA_PATH",
		"InterfaceA.PrimaryPrivateIpAddress": "10.0.0.4", "InterfaceB.PrimaryPrivateIpAddress": "10.0.1.4", "InterfaceC.PrimaryPrivateIpAddress": "10.0.2.4",
	})
}

func readPolicy(t *testing.T) (policy awsfake.Policy) {
	data, err := os.ReadFile(images + "policy.json")
	check(t, err, json.Unmarshal([]byte(strings.ReplaceAll(string(data), "BUCKET", "bucket")), &policy))
	return policy
}

// The test sets the SDK's variables, and so goes through the exported functions alone.
func TestThePolicyAllowsExactlyTheCallsThatAreMade(t *testing.T) {
	ctx, policy := t.Context(), readPolicy(t)
	cloud := awsfake.New(t, awsfake.Options{})
	cloud.Authorize(policy.Allows)
	cloud.SetStack("STACK", "CREATE_IN_PROGRESS", "GroupA")
	cloud.CreateBucket("bucket")
	cloud.PutParameter("/CA_PATH/ca.key", "key")
	kopsVolume(cloud, "a/a", "")
	h := launch(t, cloud, awsfake.Machine{Address: "10.0.0.5", Stack: "STACK", Resource: "GroupA", Group: "STACK-GroupA-1", Hook: "ready"})
	for _, variable := range h.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	metadata, err := registry.Read(ctx, h.root, config.Source{"Platform": "aws"})
	check(t, err, metadata.Identity.TagsErr)
	h.id, h.node = metadata.Identity, Provider{}.NewClaim(h.root, "", h.logger())

	cfg := parse(t, kops)
	sectionOf(cfg).Route53ZoneID = "ZONE_ID"
	h.prepare(cfg)
	maintaining, stop := context.WithCancel(ctx)
	go func() {
		defer stop()
		_ = poll(func() error { return equal(cloud.Record("ZONE_ID", "etcd-a.internal.k8s.test"), "A 10.0.0.5") })
	}()
	h.node.Maintain(maintaining, nil)
	cloud.Create(awsfake.Device{Address: netip.MustParsePrefix("10.0.0.4/24"), Tags: map[string]string{provider.MemberTag: "a"}})
	sectionOf(cfg).InterfaceTags = map[string]string{provider.MemberTag: ""}
	h.waitsFor(cfg, "no link has the address")
	_, err = registry.Fetch(h.root, cfg)(ctx, "ssm:///CA_PATH/ca.key")
	sectionOf(cfg).Signal = toBoth
	listener, listenerErr := registry.Listener(h.root, cfg, h.id, h.logger())
	check(t, err, listenerErr)
	check(t, listener.Watch(ctx, func() decide.Readiness { return decide.Readiness{Prepared: true} }, nil))
	h.BeginTermination("leave")
	sectionOf(cfg).TerminationHook = "leave"
	Provider{}.HoldTermination(ctx, func() *config.Config { return cfg }, h.id, func(context.Context) error { return nil }, h.logger())

	bucket, err := registry.OpenStore(h.root, "", config.Backup{Store: "s3://bucket"})
	check(t, err, bucket.Put(ctx, "main/object", strings.NewReader("data")))
	_, err = registry.Fetch(h.root, cfg)(ctx, "s3://bucket/main/object")
	_, listErr := bucket.List(ctx, "main")
	check(t, err, listErr, bucket.Delete(ctx, "main/object"))
	cut := errors.New("the stream was cut")
	err = bucket.Put(ctx, "main/large", io.MultiReader(strings.NewReader(strings.Repeat("x", 20<<20)), iotest.ErrReader(cut)))
	check(t, equal(errors.Is(err, cut), true))

	made, allowed := map[string]bool{}, map[string]bool{}
	for _, call := range cloud.Calls("") {
		if made[call.Action] = true; !policy.Allows(call) {
			t.Errorf("the policy denies %s on %q", call.Action, call.Resource)
		}
	}
	// EC2 makes this call in the role's name, to attach a volume under a key of the account's own.
	made["kms:CreateGrant"] = made["ec2:AttachVolume"]
	for _, statement := range policy.Statement {
		for _, action := range statement.Action {
			allowed[string(action)] = true
		}
	}
	check(t, equal(fmt.Sprint(slices.Sorted(maps.Keys(made))), fmt.Sprint(slices.Sorted(maps.Keys(allowed)))))
}

func TestTheTemplatesRoleIsPartOfThePolicy(t *testing.T) {
	t.Parallel()
	describe := func(s awsfake.Statement) string { return fmt.Sprint(s.Sid, s.Action, s.Resource, len(s.Condition)) }
	var all []string
	for _, s := range readPolicy(t).Statement {
		all = append(all, describe(s))
	}
	role := readTemplate(t).Policy("Role").Statement
	check(t, equal(len(role) > 0, true))
	for _, s := range role {
		if !slices.Contains(all, describe(s)) {
			t.Errorf("policy.json has no statement %s", describe(s))
		}
	}
}

func TestTheTemplateConfiguresItsOwnResourcesAndRollsOneMemberAtATime(t *testing.T) {
	t.Parallel()
	template := readTemplate(t)
	documents, err := userdata.Documents([]byte(template.UserData("Launch")))
	check(t, err)
	cfg, err := config.Build(hostfs.Root(t.TempDir()), config.UserDataLayers(documents))
	check(t, err)

	previous := "BetweenMembers"
	for _, m := range cfg.Clusters[0].Members {
		zone := strings.ToUpper(m.Name)
		volume, eni, instance := template.Tags("Volume"+zone), template.Tags("Interface"+zone), template.Tags("Group"+zone)
		check(t, equal(claim.HasTags(volume, cfg.Clusters[0].Volume.Tags), true), equal(claim.HasTags(eni, sectionOf(cfg).InterfaceTags), true),
			equal(provider.Identity{Tags: volume}.Member(), m.Name), equal(provider.Identity{Tags: eni}.Member(), m.Name), equal(provider.Identity{Tags: instance}.Member(), m.Name),
			equal(instance["etcdboot:stack"], "STACK"), equal(provider.Identity{Tags: instance}.Role(), provider.RoleEtcd))

		group := template.Resources["Group"+zone]
		roll := group.UpdatePolicy.AutoScalingRollingUpdate
		check(t, equal(slices.Contains(group.DependsOn, previous), true), equal(roll.WaitOnResourceSignals, true),
			equal(roll.MinInstancesInService, 0), equal(roll.MaxBatchSize, 1))
		for _, text := range []string{roll.PauseTime, group.CreationPolicy.ResourceSignal.Timeout} {
			timeout, err := time.ParseDuration(strings.ToLower(strings.TrimPrefix(text, "PT")))
			check(t, err, equal(timeout > sectionOf(cfg).Signal.Deadline+provider.EvidenceTimeout, true))
		}
		hook := group.Properties.LifecycleHookSpecificationList[0]
		check(t, equal(hook.LifecycleHookName, sectionOf(cfg).TerminationHook), equal(hook.LifecycleTransition, "autoscaling:EC2_INSTANCE_TERMINATING"),
			equal(time.Duration(hook.HeartbeatTimeout)*time.Second > 2*(terminationPace+2*tryTimeout), true))
		previous = "Group" + zone
	}
	check(t, equal(previous, "GroupC"))
}

func TestTheTemplateSuitsAnyAccountAndFlatcar(t *testing.T) {
	t.Parallel()
	template := readTemplate(t)
	// AWS's CDK grants this beside ec2:AttachVolume, for a key that AWS does not manage.
	check(t, equal(template.Policy("Role").Allows(awsfake.Call{Action: "kms:CreateGrant", Resource: "arn:aws:kms:eu-west-1:111122223333:key/1"}), true))
	// A stack's tags reach its instances, and instance metadata allows no space or slash in a key.
	check(t, equal(template.TagsInMetadata("Launch"), false))
	// Flatcar's patch to Ignition passes over user-data by this test, unless it is a cloud-config or a script.
	header, err := textproto.NewReader(bufio.NewReader(strings.NewReader(template.UserData("Launch")))).ReadMIMEHeader()
	check(t, err, mentions(header.Get("Content-Type"), "multipart/mixed"))
}

func TestTheManualExplainsEveryStatement(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../../docs/start/aws.md")
	check(t, err)
	for _, statement := range readPolicy(t).Statement {
		check(t, mentions(string(page), "`"+statement.Sid+"`"))
	}
}
