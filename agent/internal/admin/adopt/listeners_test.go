package adopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func TestEtcdGoesOnListeningWhereItDid(t *testing.T) {
	for _, test := range []struct{ address, clients, metrics, want, note string }{
		{"10.0.0.1", "https://10.0.0.1:2379,https://localhost:2379", "http://127.0.0.1:2381", "2381 [] []", ""},
		{"10.0.0.1", "https://[::]:2379", "http://0.0.0.0:2381", "2381 [https://0.0.0.0:2379] [http://0.0.0.0:2381]", ""},
		{"10.0.0.1", "https://10.0.0.1:4001", "http://10.0.0.1:2381,http://localhost:2381", "2381 [https://{address}:4001] [http://{address}:2381]", ""},
		{"10.0.0.1", "https://[::1]:2379", "https://0.0.0.0:9379", "0 [https://[::1]:2379] [https://0.0.0.0:9379]", ""},
		{"10.0.0.1", "https://10.0.0.1:2379,https://10.9.9.9:2379", "", "0 [https://0.0.0.0:2379] []", "instead of https://10.9.9.9:2379"},
		{"a.example.com", "https://0.0.0.0:2379", "", "0 [] []", ""},
	} {
		m := &oldMember{flags: map[string]string{
			"listen-client-urls": test.clients, "listen-metrics-urls": test.metrics, "advertise-client-urls": "URL", "client-cert-auth": "True",
		}}
		c := config.Cluster{Ports: config.Ports{Client: 2379}}
		err := describeListeners(m, &c, test.address, "URL")
		notes := strings.Join(m.notes, "\n")
		if got := fmt.Sprint(c.Ports.Metrics, c.Listen.Clients, c.Listen.Metrics); err != nil || got != test.want || !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
			t.Errorf("%s and %s: got %s, %v, and the notes %q", test.clients, test.metrics, got, err, notes)
		}
	}
}

func TestAnHTTPPortOfItsOwnStaysOne(t *testing.T) {
	m := &oldMember{flags: map[string]string{"listen-client-urls": "https://10.0.0.1:2379", "listen-client-http-urls": "https://10.0.0.1:2382"}}
	c := config.Cluster{Ports: config.Ports{Client: 2379}}
	if err := describeListeners(m, &c, "10.0.0.1", ""); err != nil || fmt.Sprint(c.Listen.Clients, c.Listen.HTTP) != "[] [https://{address}:2382]" {
		t.Errorf("got %+v, %v", c.Listen, err)
	}
}
