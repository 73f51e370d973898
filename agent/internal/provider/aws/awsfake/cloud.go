// Package awsfake is one stateful stand-in for instance metadata, EC2,
// CloudFormation, Auto Scaling, SSM, Route 53 and S3, for tests that use the
// real SDK clients. It pages, lags, delays and refuses as AWS is documented to.
package awsfake

import (
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// Region is the only one there is.
const Region = "us-east-1"

// Options set the cloud's temper.
type Options struct {
	// Listen defaults to a port on loopback.
	Listen func() net.Listener
	// AttachDelay is how long an attachment stays "attaching".
	AttachDelay time.Duration
	// Lag is how far in the past a listing may be. Each one picks its own moment.
	Lag time.Duration
}

// Cloud is an account. Its methods may be called from any goroutine.
type Cloud struct {
	// URL is the endpoint of every service.
	URL string

	t       testing.TB
	options Options
	store   *s3mem.Backend
	s3      http.Handler

	mu         sync.Mutex
	closed     bool
	serial     int
	instances  map[string]*Instance
	devices    []*Device
	stacks     map[string]*stack
	parameters map[string]string
	records    map[string]string
	calls      []Call
	faults     []*Fault
	allows     func(Call) bool
}

// Call is one request to an API.
type Call struct {
	// Action is as IAM names it, such as "ec2:AttachVolume".
	Action, Instance string
	// Resource is the volume, interface, stack, group, parameter, zone, bucket or bucket/key acted on.
	Resource string
	Time     time.Time
}

// Fault makes calls fail.
type Fault struct {
	// Action is an IAM action, or empty for all.
	Action string
	// Code is the error's. If empty, the connection is dropped with no answer.
	Code string
	// Times is how many calls fail; 0 means all.
	Times int
	// Applied lets the call take effect before it fails.
	Applied bool
}

// New starts a cloud that ends with the test.
func New(t testing.TB, options Options) *Cloud {
	t.Helper()
	c := &Cloud{
		t: t, options: options, store: s3mem.New(), instances: map[string]*Instance{},
		stacks: map[string]*stack{}, parameters: map[string]string{}, records: map[string]string{},
	}
	c.s3 = gofakes3.New(c.store, gofakes3.WithLogger(gofakes3.DiscardLog())).Server()
	c.URL = c.serve(http.HandlerFunc(c.handle))
	t.Cleanup(func() {
		defer c.lock()()
		c.closed = true
	})
	return c
}

func (c *Cloud) lock() (unlock func()) {
	c.mu.Lock()
	return c.mu.Unlock
}

func (c *Cloud) serve(handler http.Handler) (url string) {
	var listener net.Listener
	var err error
	if c.options.Listen != nil {
		listener = c.options.Listen()
	} else if listener, err = net.Listen("tcp4", "127.0.0.1:0"); err != nil {
		c.t.Fatal(err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(func() { _ = server.Close() })
	return "http://" + listener.Addr().String()
}

func (c *Cloud) newID(prefix string) string {
	c.serial++
	return fmt.Sprintf("%s-0%016x", prefix, c.serial)
}

// Break adds a fault, and returns the function that ends it.
func (c *Cloud) Break(f Fault) (mend func()) {
	defer c.lock()()
	c.faults = append(c.faults, &f)
	return func() {
		defer c.lock()()
		c.faults = slices.DeleteFunc(c.faults, func(other *Fault) bool { return other == &f })
	}
}

// Authorize denies every later call that allows turns down.
func (c *Cloud) Authorize(allows func(Call) bool) {
	defer c.lock()()
	c.allows = allows
}

// Calls returns the requests so far whose action begins with prefix, failed ones too.
func (c *Cloud) Calls(prefix string) []Call {
	defer c.lock()()
	return slices.DeleteFunc(slices.Clone(c.calls), func(call Call) bool { return !strings.HasPrefix(call.Action, prefix) })
}

// request is a call with its parameters.
type request struct {
	Call
	*http.Request
	service string
	body    []byte
}

// failure is an error answer.
type failure struct{ code, message string }

func fail(code, format string, arguments ...string) *failure {
	for _, argument := range arguments {
		format = strings.Replace(format, "%s", argument, 1)
	}
	return &failure{code, format}
}

// An instance's access key is its ID, so the signature's scope tells who calls which service.
var scope = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/([^/]+)/`)

func (c *Cloud) handle(w http.ResponseWriter, httpRequest *http.Request) {
	credential := scope.FindStringSubmatch(httpRequest.Header.Get("Authorization"))
	if credential == nil || credential[2] != Region {
		writeFailure(w, "ec2", fail("AuthFailure", "expected a request signed for "+Region))
		return
	}
	r := &request{Request: httpRequest, service: credential[3], Call: Call{Instance: credential[1], Time: time.Now()}}
	r.classify()

	unlock := c.lock()
	c.calls = append(c.calls, r.Call)
	fault := c.takeFault(r.Action)
	var answer string
	var failed *failure
	if c.allows != nil && !c.allows(r.Call) {
		failed = fail("AccessDenied", "%s is not authorized to perform %s", r.Instance, r.Action)
	} else if r.service != "s3" && (fault == nil || fault.Applied) {
		answer, failed = c.dispatch(r)
	}
	unlock()

	switch {
	case fault != nil && fault.Code == "":
		panic(http.ErrAbortHandler)
	case fault != nil:
		writeFailure(w, r.service, fail(fault.Code, "injected fault"))
	case failed != nil:
		writeFailure(w, r.service, failed)
	case r.service == "s3":
		c.s3.ServeHTTP(w, httpRequest)
	default:
		_, _ = io.WriteString(w, answer)
	}
}

func (r *request) classify() {
	switch r.service {
	case "s3":
		r.Action, r.Resource = s3Action(r.Request), strings.Trim(r.URL.Path, "/")
	case "ssm":
		r.body, _ = io.ReadAll(r.Body)
		r.Action, r.Resource = strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSSM."), parameterQuery(r.body).Name
	case "route53":
		r.body, _ = io.ReadAll(r.Body)
		if path := strings.Split(strings.Trim(r.URL.Path, "/"), "/"); len(path) == 4 && path[3] == "rrset" && r.Method == http.MethodPost {
			r.Action, r.Resource = "ChangeResourceRecordSets", path[2]
		}
	default:
		r.Action = r.FormValue("Action")
		r.Resource = r.FormValue("VolumeId") + r.FormValue("NetworkInterfaceId") + r.FormValue("StackName") + r.FormValue("AutoScalingGroupName")
	}
	r.Action = r.service + ":" + r.Action
}

func (c *Cloud) takeFault(action string) *Fault {
	i := slices.IndexFunc(c.faults, func(f *Fault) bool { return f.Action == "" || f.Action == action })
	if i < 0 {
		return nil
	}
	fault := c.faults[i]
	if fault.Times--; fault.Times == 0 {
		c.faults = slices.Delete(c.faults, i, i+1)
	}
	return fault
}

func (c *Cloud) dispatch(r *request) (string, *failure) {
	handler, ok := map[string]func(*request) (string, *failure){
		"ec2:AttachVolume":                           c.attachVolume,
		"ec2:AttachNetworkInterface":                 c.attachInterface,
		"ec2:DescribeVolumes":                        c.describeVolumes,
		"ec2:DescribeNetworkInterfaces":              c.describeInterfaces,
		"ec2:DescribeInstances":                      c.describeInstances,
		"ec2:DescribeTags":                           c.describeTags,
		"cloudformation:DescribeStacks":              c.describeStacks,
		"cloudformation:SignalResource":              c.signalResource,
		"autoscaling:DescribeAutoScalingInstances":   c.describeGroupInstances,
		"autoscaling:CompleteLifecycleAction":        c.completeLifecycleAction,
		"autoscaling:RecordLifecycleActionHeartbeat": c.recordHeartbeat,
		"ssm:GetParameter":                           c.getParameter,
		"route53:ChangeResourceRecordSets":           c.changeRecords,
	}[r.Action]
	if !ok {
		c.t.Errorf("the fake AWS does not serve %s", r.Action)
		return "", fail("InvalidAction", "%s is not served", r.Action)
	}
	answer, failed := handler(r)
	_, name, _ := strings.Cut(r.Action, ":")
	switch r.service {
	case "cloudformation", "autoscaling":
		answer = element(name+"Response", element(name+"Result", answer))
	case "ec2", "route53":
		answer = element(name+"Response", answer)
	}
	return answer, failed
}

func writeFailure(w http.ResponseWriter, service string, f *failure) {
	status := http.StatusBadRequest
	switch f.code {
	case "AccessDenied":
		status = http.StatusForbidden
	case "RequestLimitExceeded", "ServiceUnavailable":
		status = http.StatusServiceUnavailable
	}
	body := element("Error", leaf("Code", f.code), leaf("Message", f.message))
	switch service {
	case "ec2":
		body = element("Response", element("Errors", body), leaf("RequestID", fmt.Sprint(time.Now().UnixNano())))
	case "ssm":
		body = fmt.Sprintf(`{"__type":%q,"message":%q}`, f.code, f.message)
	case "s3":
	default:
		body = element("ErrorResponse", body)
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

func element(name string, children ...string) string {
	return "<" + name + ">" + strings.Join(children, "") + "</" + name + ">"
}

func leaf(name, text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text))
	return element(name, escaped.String())
}

func tagSet(tags map[string]string) string {
	var items []string
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		items = append(items, element("item", leaf("key", key), leaf("value", tags[key])))
	}
	return element("tagSet", items...)
}
