package peers

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsSubject = "records"

// NATSPacked is JetStream in this process, with no socket. Each group of
// appends is packed into one message, whose acknowledgement they wait for.
func NATSPacked(c Config) (Feed, error) {
	js, stop, err := startNATS(c, jetstream.DefaultPersistMode)
	if err != nil {
		return nil, err
	}
	return feed{close: stop, write: c.grouped(func(batch []byte) error {
		_, err := js.Publish(context.Background(), natsSubject, batch)
		return err
	})}, nil
}

// NATSAsync makes one message of each append, and waits neither for the server
// nor for the file. That promises less than LogOnly does.
func NATSAsync(c Config) (Feed, error) {
	if c.Sync {
		return nil, errors.ErrUnsupported
	}
	js, stop, err := startNATS(c, jetstream.AsyncPersistMode)
	if err != nil {
		return nil, err
	}
	patience := jetstream.WithStallWait(time.Minute)
	return feed{close: stop, write: func(batch []byte) error {
		_, err := js.PublishAsync(natsSubject, batch, patience)
		return err
	}}, nil
}

// startNATS starts a server with a file stream, and an ordered consumer, which
// sends no acknowledgements.
func startNATS(c Config, mode jetstream.PersistModeType) (js jetstream.JetStream, stop func() error, err error) {
	srv, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: c.Dir, SyncAlways: c.Sync,
	})
	if err != nil {
		return nil, nil, err
	}
	srv.Start()
	var conn *nats.Conn
	shutdown := func() error {
		conn.Close()
		srv.Shutdown()
		srv.WaitForShutdown()
		return nil
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, shutdown())
		}
	}()
	if !srv.ReadyForConnections(time.Minute) {
		return nil, nil, errors.New("the NATS server did not start")
	}
	if conn, err = nats.Connect("", nats.InProcessServer(srv), nats.NoReconnect()); err != nil {
		return nil, nil, err
	}
	// The server drops what waits beyond its own queue's limit in bytes.
	if js, err = jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(max(4096/c.Batch, 256))); err != nil {
		return nil, nil, err
	}
	ctx := context.Background()
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: natsSubject, Storage: jetstream.FileStorage, PersistMode: mode})
	if err != nil {
		return nil, nil, err
	}
	ordered, err := stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, nil, err
	}
	reading, err := ordered.Consume(func(m jetstream.Msg) { c.deliverAll(m.Data()) }, jetstream.PullMaxMessages(max(4096/c.Batch, 256)))
	if err != nil {
		return nil, nil, err
	}
	return js, func() error { reading.Stop(); return shutdown() }, nil
}
