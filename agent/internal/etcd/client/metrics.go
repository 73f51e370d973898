package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Sample reads the metrics of the member whose HTTP API is at a host:port.
func (c *Client) Sample(ctx context.Context, address string) (decide.Sample, error) {
	config, err := c.config()
	if err != nil {
		return decide.Sample{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/metrics", nil)
	if err != nil {
		return decide.Sample{}, err
	}
	// Compressing would cost etcd more than the bytes do on its own machine.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := c.roundTrip(request, config)
	if err != nil {
		return decide.Sample{}, err
	}
	defer func() { _ = response.Body.Close() }()
	return parseSample(io.LimitReader(response.Body, 16<<20))
}

var sampled = regexp.MustCompile(`^etcd_(disk_wal_fsync_duration|disk_backend_commit_duration|network_peer_round_trip_time)_seconds_bucket\{(?:To="(\w+)",)?le="([^"]+)"\} (\S+)$`)

// parseSample goes line by line: Prometheus's parser would build all of some thousand series to give these few.
func parseSample(r io.Reader) (decide.Sample, error) {
	s, lines := decide.Sample{RoundTrips: map[record.ID]decide.Histogram{}}, bufio.NewScanner(r)
	for lines.Scan() {
		if value, is := bytes.CutPrefix(lines.Bytes(), []byte("etcd_server_quota_backend_bytes ")); is {
			quota, _ := strconv.ParseFloat(string(value), 64)
			s.Quota = int64(quota)
		}
		match := sampled.FindSubmatch(lines.Bytes())
		if match == nil {
			continue
		}
		seconds, boundErr := strconv.ParseFloat(string(match[3]), 64)
		count, err := strconv.ParseFloat(string(match[4]), 64)
		if err = errors.Join(boundErr, err); err != nil {
			return decide.Sample{}, err
		}
		b := decide.Bucket{UpTo: math.MaxInt64, Count: int64(count)}
		if !math.IsInf(seconds, 1) {
			b.UpTo = time.Duration(seconds * float64(time.Second))
		}
		var peer record.ID
		switch name := string(match[1]); {
		case name == "disk_wal_fsync_duration":
			s.Fsync = append(s.Fsync, b)
		case name == "disk_backend_commit_duration":
			s.Commit = append(s.Commit, b)
		case peer.UnmarshalText(match[2]) == nil:
			s.RoundTrips[peer] = append(s.RoundTrips[peer], b)
		}
	}
	if lines.Err() == nil && s.Fsync == nil {
		return s, errors.New("the answer holds none of etcd's metrics")
	}
	return s, lines.Err()
}
