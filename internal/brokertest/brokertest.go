// Package brokertest gives tests a Kafka or a NATS server on loopback, and
// reads back what was sent to it.
//
// NATS is the real server, in the test's process. Kafka is franz-go's kfake,
// unless WALRILL_TEST_KAFKA_URL names a real cluster.
package brokertest

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walrill/walrill/internal/faultproxy"
	"github.com/walrill/walrill/internal/kafkaconn"
)

const patience = 2 * time.Minute

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Broker is a server with a prefix that no other test uses.
type Broker struct {
	URL     string // ends in parameters, so more are added with &
	Addr    string
	Prefix  string
	proxies []*faultproxy.Proxy
}

func (b *Broker) at(url string) {
	b.Prefix = "t" + strings.ToLower(rand.Text()[:10])
	if b.URL = url + "?prefix=" + b.Prefix; strings.Contains(url, "?") {
		b.URL = url + "&prefix=" + b.Prefix
	}
}

// Outage cuts the broker off until restore is called. A real Kafka stays up.
func (b *Broker) Outage() (restore func()) {
	refuse := func(on bool) {
		for _, p := range b.proxies {
			p.Refuse(on)
		}
	}
	refuse(true)
	return func() { refuse(false) }
}

// Stall has the broker's connections carry nothing from now on.
func (b *Broker) Stall() {
	for _, p := range b.proxies {
		p.Stall(true)
	}
}

// Kafka is a Kafka cluster.
type Kafka struct {
	Broker
	Fake *kfake.Cluster // nil for a real one
	t    testing.TB
}

// proxied advertises its proxy's address as the broker's.
type proxied struct {
	net.Listener
	proxy *faultproxy.Proxy
}

func (p proxied) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(p.proxy.Addr()))
}

// StartKafka returns the real cluster if there is one, and else a fake.
func StartKafka(t testing.TB) *Kafka {
	t.Helper()
	url := os.Getenv("WALRILL_TEST_KAFKA_URL")
	if url == "" {
		return StartFakeKafka(t)
	}
	k := &Kafka{t: t}
	k.at(url)
	var cluster kafkaconn.Cluster
	_, err := cluster.Read(url)
	Must(t, err)
	k.Addr = cluster.Nodes[0]
	admin := k.Admin()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		topics, err := admin.ListTopics(ctx)
		for _, name := range topics.Names() {
			if strings.Contains(name, k.Prefix) {
				_, failed := admin.DeleteTopic(ctx, name)
				err = errors.Join(err, failed)
			}
		}
		Must(t, err)
	})
	return k
}

// StartFakeKafka starts two fake brokers.
func StartFakeKafka(t testing.TB, options ...kfake.Opt) *Kafka {
	t.Helper()
	k := &Kafka{t: t}
	var err error
	k.Fake, err = kfake.NewCluster(append(options, kfake.NumBrokers(2), kfake.GroupMinSessionTimeout(time.Second),
		kfake.ListenFn(func(network, address string) (net.Listener, error) {
			l, err := net.Listen(network, address)
			if err != nil {
				return nil, err
			}
			k.proxies = append(k.proxies, faultproxy.Start(t, l.Addr().String()))
			return proxied{l, k.proxies[len(k.proxies)-1]}, nil
		}))...)
	Must(t, err)
	t.Cleanup(k.Fake.Close)
	// When a group's leader is killed, kfake expires the members that wait for
	// it, which Kafka does not, and miscounts them. Only the rebalance timeout
	// then ends a rebalance, and each join restarts that. So it must be short.
	k.Fake.ControlKey(kmsg.JoinGroup.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		join := r.(*kmsg.JoinGroupRequest)
		join.RebalanceTimeoutMillis = join.SessionTimeoutMillis * 3 / 4
		return nil, nil, false
	})
	k.Addr = k.Fake.ListenAddrs()[0]
	k.at("kafka://" + k.Addr)
	return k
}

func (k *Kafka) client(options ...kgo.Opt) (*kgo.Client, error) {
	var cluster kafkaconn.Cluster
	if _, err := cluster.Read(k.URL); err != nil {
		return nil, err
	}
	return cluster.NewClient(options...)
}

// Admin returns a client that is closed when the test ends.
func (k *Kafka) Admin() *kadm.Client {
	client, err := k.client()
	Must(k.t, err)
	k.t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

// Records returns what is committed under the prefix, in order per partition.
func (k *Kafka) Records() (records []*kgo.Record, _ error) {
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	client, err := k.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(10*time.Millisecond), kgo.DisableFetchSessions())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	if k.Fake == nil {
		time.Sleep(time.Second) // a real broker answers a commit before it has written the markers
	}
	ends, err := kadm.NewClient(client).ListCommittedOffsets(ctx)
	if err != nil {
		return nil, err
	}
	wanted, unread := map[string]map[int32]kgo.Offset{}, 0
	ends.Each(func(end kadm.ListedOffset) {
		if strings.HasPrefix(end.Topic, k.Prefix+".") && end.Offset > 0 {
			if unread++; wanted[end.Topic] == nil {
				wanted[end.Topic] = map[int32]kgo.Offset{}
			}
			wanted[end.Topic][end.Partition] = kgo.NewOffset().AtStart()
		}
	})
	for client.AddConsumePartitions(wanted); unread > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 == ends[r.Topic][r.Partition].Offset {
				unread--
			}
		}
	}
	return records, nil
}

// NATS is a NATS server with JetStream.
type NATS struct {
	Broker
	JetStream jetstream.JetStream // by a connection that no outage cuts
	t         testing.TB
}

// StartNATS starts a server. Each of configure may change its options.
func StartNATS(t testing.TB, configure ...func(*server.Options)) *NATS {
	t.Helper()
	options := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}
	for _, f := range configure {
		f(options)
	}
	s, err := server.NewServer(options)
	Must(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(patience) {
		t.Fatal("the NATS server did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.Timeout(patience), nats.UserInfo(options.Username, options.Password))
	Must(t, err)
	t.Cleanup(conn.Close)
	n := &NATS{t: t}
	n.JetStream, err = jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	Must(t, err)
	n.proxies = append(n.proxies, faultproxy.Start(t, s.Addr().String()))
	n.Addr = n.proxies[0].Addr()
	n.at("nats://" + n.Addr)
	return n
}

// Stream returns the prefix's stream.
func (n *NATS) Stream() jetstream.Stream {
	stream, err := n.JetStream.Stream(n.t.Context(), n.Prefix)
	Must(n.t, err)
	return stream
}

// Messages returns all that the prefix's stream holds.
func (n *NATS) Messages() (messages []*jetstream.RawStreamMsg, _ error) {
	stream, err := n.JetStream.Stream(n.t.Context(), n.Prefix)
	if err != nil {
		return nil, err
	}
	for state := stream.CachedInfo().State; uint64(len(messages)) < state.Msgs; state.FirstSeq++ {
		m, err := stream.GetMsg(n.t.Context(), state.FirstSeq)
		if err != nil {
			return nil, err
		}
		messages = append(messages, m)
	}
	return messages, nil
}
