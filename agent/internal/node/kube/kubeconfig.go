package kube

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// kubeconfig is the part of the format that certificates and tokens need.
type kubeconfig struct {
	CurrentContext string            `json:"current-context"`
	Contexts       []kubeconfigEntry `json:"contexts"`
	Clusters       []kubeconfigEntry `json:"clusters"`
	Users          []kubeconfigEntry `json:"users"`
}

type kubeconfigEntry struct {
	Name    string `json:"name"`
	Context struct {
		Cluster string `json:"cluster"`
		User    string `json:"user"`
	} `json:"context"`
	Cluster struct {
		Server     string `json:"server"`
		ServerName string `json:"tls-server-name"`
		CAFile     string `json:"certificate-authority"`
		CAData     []byte `json:"certificate-authority-data"`
	} `json:"cluster"`
	User struct {
		CertFile  string `json:"client-certificate"`
		CertData  []byte `json:"client-certificate-data"`
		KeyFile   string `json:"client-key"`
		KeyData   []byte `json:"client-key-data"`
		Token     string `json:"token"`
		TokenFile string `json:"tokenFile"`
	} `json:"user"`
}

// credentials are what a kubeconfig's current context comes to.
type credentials struct {
	server *url.URL
	tls    *tls.Config
	token  string
}

func loadKubeconfig(root hostfs.Root, file string) (credentials, error) {
	data, err := os.ReadFile(root.Path(file))
	if err != nil {
		return credentials{}, err
	}
	var k kubeconfig
	if yaml.Unmarshal(data, &k) != nil {
		// The parser's message may quote a key or a token.
		return credentials{}, fmt.Errorf("%s is not a kubeconfig; check it with 'kubectl --kubeconfig %[1]s config view'", file)
	}
	c, err := k.credentials(func(inline []byte, name string) ([]byte, error) {
		if len(inline) > 0 || name == "" {
			return inline, nil
		}
		if !path.IsAbs(name) {
			name = path.Join(path.Dir(file), name)
		}
		return os.ReadFile(root.Path(name))
	})
	if err != nil {
		return credentials{}, fmt.Errorf("%s: %w", file, err)
	}
	return c, nil
}

func (k kubeconfig) credentials(read func(inline []byte, file string) ([]byte, error)) (credentials, error) {
	current, err := findEntry("context", k.Contexts, k.CurrentContext)
	if err != nil {
		return credentials{}, err
	}
	cluster, clusterErr := findEntry("cluster", k.Clusters, current.Context.Cluster)
	user, userErr := findEntry("user", k.Users, current.Context.User)
	ca, caErr := read(cluster.Cluster.CAData, cluster.Cluster.CAFile)
	cert, certErr := read(user.User.CertData, user.User.CertFile)
	key, keyErr := read(user.User.KeyData, user.User.KeyFile)
	token, tokenErr := read([]byte(user.User.Token), user.User.TokenFile)
	if err := errors.Join(clusterErr, userErr, caErr, certErr, keyErr, tokenErr); err != nil {
		return credentials{}, err
	}
	server, err := url.Parse(cluster.Cluster.Server)
	if err != nil || server.Scheme != "https" {
		return credentials{}, fmt.Errorf("the server of cluster %q is not an https:// URL", cluster.Name)
	}
	c := credentials{
		server: server,
		tls:    &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cluster.Cluster.ServerName},
		token:  strings.TrimSpace(string(token)),
	}
	if len(ca) > 0 {
		c.tls.RootCAs = x509.NewCertPool()
		if !c.tls.RootCAs.AppendCertsFromPEM(ca) {
			return credentials{}, fmt.Errorf("the certificate authority of cluster %q holds no PEM certificate", cluster.Name)
		}
	}
	if len(cert) > 0 {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return credentials{}, fmt.Errorf("user %q: %w", user.Name, err)
		}
		c.tls.Certificates = []tls.Certificate{pair}
	} else if c.token == "" {
		return credentials{}, fmt.Errorf("user %q has neither a client certificate nor a token; credential plugins are not run", user.Name)
	}
	return c, nil
}

func findEntry(kind string, entries []kubeconfigEntry, name string) (kubeconfigEntry, error) {
	i := slices.IndexFunc(entries, func(e kubeconfigEntry) bool { return e.Name == name })
	if i < 0 {
		return kubeconfigEntry{}, fmt.Errorf("no %s is named %q", kind, name)
	}
	return entries[i], nil
}
