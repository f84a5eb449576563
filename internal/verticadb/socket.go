package verticadb

import (
	"bufio"
	"context"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"net"
	"reflect"
	"time"
	"unsafe"
)

// A socket stands between the driver and its connection. It buffers, where the
// driver makes two system calls for each row, and lets us interrupt a read.
type socket struct {
	net.Conn
	in          *bufio.Reader
	out         *bufio.Writer
	pid, secret uint32 // name the session in a cancel request
}

// takeSocket puts a socket into the driver's connection. The driver has no
// dialer and no timeouts, so its private field is the only way in.
func takeSocket(c driver.Conn) (*socket, error) {
	fields := reflect.ValueOf(c).Elem()
	conn, pid, secret := fields.FieldByName("conn"), fields.FieldByName("backendPID"), fields.FieldByName("cancelKey")
	if !conn.IsValid() || conn.Type() != reflect.TypeFor[net.Conn]() || !pid.CanUint() || !secret.CanUint() {
		return nil, errors.New("this version of vertica-sql-go hides its socket elsewhere; build with v1.3.9")
	}
	slot := (*net.Conn)(unsafe.Pointer(conn.UnsafeAddr()))
	s := &socket{
		Conn: *slot, in: bufio.NewReaderSize(*slot, 32<<10), out: bufio.NewWriterSize(*slot, 32<<10),
		pid: uint32(pid.Uint()), secret: uint32(secret.Uint()),
	}
	*slot = s
	return s, nil
}

// Write leaves any error for the next Read, since the driver ignores some.
func (s *socket) Write(b []byte) (int, error) {
	_, _ = s.out.Write(b)
	return len(b), nil
}

func (s *socket) Read(b []byte) (int, error) {
	if err := s.out.Flush(); err != nil {
		return 0, err
	}
	return s.in.Read(b)
}

const partingTimeout = time.Second

func (s *socket) Close() error {
	_ = s.SetDeadline(time.Now().Add(partingTimeout))
	_ = s.out.Flush()
	return s.Conn.Close()
}

// cancel asks the server to stop the session's statement. The driver's own
// cancel shares a buffer with its reader, and waits for a reply without limit.
func (s *socket) cancel() {
	const cancelRequest = 80877102
	ctx, stop := context.WithTimeout(context.Background(), partingTimeout)
	defer stop()
	if c, err := new(net.Dialer).DialContext(ctx, "tcp", s.RemoteAddr().String()); err == nil {
		_ = binary.Write(c, binary.BigEndian, []uint32{16, cancelRequest, s.pid, s.secret})
		_ = c.Close()
	}
}
