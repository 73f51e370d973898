package datadir

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Field numbers of etcd-manager's messages EtcdState, EtcdCluster and EtcdNode.
const (
	stateNewCluster, stateCluster, stateVersion, stateQuarantined = 1, 2, 3, 4
	clusterToken, clusterNodes                                    = 5, 7
	nodeName, nodePeerURLs, nodeClientURLs, nodeTLS               = 1, 2, 3, 5
)

// message is the values of a protobuf message by field number. A number is kept only if it is not zero.
type message map[protowire.Number][]string

func (m message) first(field protowire.Number) string {
	if len(m[field]) == 0 {
		return ""
	}
	return m[field][0]
}

func parseMessage(data string) (message, error) {
	m := message{}
	for rest := []byte(data); len(rest) > 0; {
		field, kind, length := protowire.ConsumeField(rest)
		if length < 0 {
			return nil, fmt.Errorf("%w: %w", record.ErrGarbled, protowire.ParseError(length))
		}
		_, _, tag := protowire.ConsumeTag(rest)
		if value := rest[tag:length]; kind == protowire.BytesType {
			text, _ := protowire.ConsumeString(value)
			m[field] = append(m[field], text)
		} else if value[0] != 0 {
			m[field] = append(m[field], string(value))
		}
		rest = rest[length:]
	}
	return m, nil
}

// ParseManagerState reads etcd-manager's state file. It fails with record.ErrGarbled.
func ParseManagerState(data []byte) (record.ManagerState, error) {
	state, err := parseMessage(string(data))
	if err != nil {
		return record.ManagerState{}, err
	}
	cluster, err := parseMessage(state.first(stateCluster))
	if err != nil {
		return record.ManagerState{}, err
	}
	s := record.ManagerState{
		Token: cluster.first(clusterToken), Version: state.first(stateVersion),
		NewCluster: state.first(stateNewCluster) != "", Quarantined: state.first(stateQuarantined) != "",
	}
	for _, encoded := range cluster[clusterNodes] {
		node, err := parseMessage(encoded)
		if err != nil {
			return record.ManagerState{}, err
		}
		s.Nodes = append(s.Nodes, record.ManagerNode{
			Name: node.first(nodeName), PeerURL: node.first(nodePeerURLs), ClientURL: node.first(nodeClientURLs), TLS: node.first(nodeTLS) != "",
		})
	}
	return s, nil
}

func textField(field protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, field, protowire.BytesType), value))
}

// encodeManagerState writes a member that serves, or with no token the empty file that etcd-manager leaves for none.
func encodeManagerState(s record.ManagerState) []byte {
	if s.Token == "" {
		return nil
	}
	withTLS := string(protowire.AppendVarint(protowire.AppendTag(nil, nodeTLS, protowire.VarintType), 1))
	cluster := textField(clusterToken, s.Token)
	for _, n := range s.Nodes {
		cluster += textField(clusterNodes, textField(nodeName, n.Name)+textField(nodePeerURLs, n.PeerURL)+textField(nodeClientURLs, n.ClientURL)+withTLS)
	}
	return []byte(textField(stateCluster, cluster) + textField(stateVersion, s.Version))
}
