package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

func checkoutFile(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(nspawn.Checkout(file))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// yamlIn returns a page's YAML examples, of which there must be count.
func yamlIn(t *testing.T, page string, count int) (examples []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(checkoutFile(t, "docs/"+page), -1) {
		examples = append(examples, match[1])
	}
	if len(examples) != count {
		t.Fatalf("%s has %d YAML examples, want %d", page, len(examples), count)
	}
	return examples
}

// withLabAddresses puts the first three nodes in the place of the examples' members.
func withLabAddresses(c *lab.Cluster, example string) string {
	return strings.NewReplacer("10.0.0.11", c.Nodes[0].Address, "10.0.0.12", c.Nodes[1].Address, "10.0.0.13", c.Nodes[2].Address).Replace(example)
}

// postFrom sends a form over plain HTTP from a node.
func postFrom(ctx context.Context, n *lab.Node, address string, form url.Values) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(form.Encode()))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := (&http.Transport{DialContext: n.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, errors.Join(err, response.Body.Close())
}

// promValues returns the value of each series, and fails unless there are some and all are numbers.
func promValues(ctx context.Context, prometheus *lab.Node, query string) (values []string, err error) {
	status, body, err := postFrom(ctx, prometheus, "http://127.0.0.1:9090/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return nil, err
	}
	var answer struct {
		Data struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	// json.Number takes a quoted number, but not "NaN".
	if err = json.Unmarshal(body, &answer); err != nil || status != http.StatusOK || len(answer.Data.Result) == 0 {
		return nil, fmt.Errorf("%s gives %d %s", query, status, body)
	}
	for _, series := range answer.Data.Result {
		values = append(values, series.Value[1].String())
	}
	return values, nil
}

func TestEveryQueryOfTheDashboardHasAnAnswerFromAPrometheusWithNoCertificate(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	if err := json.Unmarshal([]byte(checkoutFile(t, "images/grafana/etcdboot.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	c := lab.New(t, lab.Options{Members: 3, Config: yamlIn(t, "operate/dashboard.md", 1)[0]})
	c.Layer("20-backup", `clusters: [{name: main, backup: {store: "file:///shared/backup", stream: 1s, drill: "off"}}]`)
	c.Start()
	c.WaitHealthy()
	monitor := c.AddNode("monitor")
	monitor.WriteFile("/prometheus.yaml", strings.ReplaceAll(withLabAddresses(c, checkoutFile(t, "images/grafana/prometheus.yaml")), "15s", "1s"))
	monitor.Spawn(need.Program(t, "prometheus"), "--config.file="+monitor.Root+"/prometheus.yaml", "--storage.tsdb.path="+monitor.Root+"/data", "--web.listen-address=127.0.0.1:9090")
	saveToStore(t, c.Node("a"))
	c.Layer("30-drill", `clusters: [{name: main, backup: {drill: 10s}}]`)

	expect := func(query string, want ...string) {
		t.Helper()
		c.Try(query+" has an answer", func(ctx context.Context) error {
			// Rates and percentiles need traffic.
			if _, err := c.Client().Put(ctx, "traffic", ""); err != nil {
				return err
			}
			got, err := promValues(ctx, monitor, strings.NewReplacer("$etcd_cluster", "main", "$__rate_interval", "1m").Replace(query))
			if err == nil && want != nil && !slices.Equal(got, want) {
				err = fmt.Errorf("got %v, want %v", got, want)
			}
			return err
		})
	}
	expect("sum by (instance) (up)", "2", "2", "2")
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			// label_values is Grafana's, not Prometheus's.
			expect(regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).ReplaceAllString(variable.Query, `group by ($2) ($1{$2="main"})`), "1")
		}
	}
	queries := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expect(target.Expr)
			queries++
		}
	}
	if all := strings.Count(checkoutFile(t, "images/grafana/etcdboot.json"), `"expr"`); queries != all || all == 0 {
		t.Errorf("ran %d of %d queries; is a row collapsed?", queries, all)
	}

	for _, path := range []string{"/v3/kv/put", "/v3/kv/range", "/v3/cluster/member/list", "/debug/vars"} {
		if status, body, err := postFrom(t.Context(), monitor, "http://"+c.Node("a").Address+":2381"+path, nil); status != http.StatusNotFound {
			t.Errorf("the metrics port answers %s with %d %s (%v)", path, status, body, err)
		}
	}
}
