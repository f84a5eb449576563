package mysql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/walrill/walrill/internal/jsonx"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/binlog"
)

// A position is how far the stream has come. It is always between transactions.
type position struct {
	Server  string         `json:"server"` // whose binlog Place and Witness are in
	Place   binlog.Place   `json:"place"`
	Witness binlog.Witness `json:"witness"`
	// GTIDs is nil on a server without them, and otherwise decides where to go on.
	GTIDs *string `json:"gtids,omitempty"`
}

// appendJSON is json.Marshal without the reflection, since every transaction
// carries a position.
func (p *position) appendJSON(dst []byte) []byte {
	place := func(dst []byte, p binlog.Place) []byte {
		dst = jsonx.AppendString(append(dst, `{"file":`...), p.File)
		return strconv.AppendUint(append(dst, `,"offset":`...), p.Offset, 10)
	}
	dst = jsonx.AppendString(append(dst, `{"server":`...), p.Server)
	dst = place(append(dst, `,"place":`...), p.Place)
	dst = place(append(dst, `},"witness":`...), p.Witness.Place)
	dst = append(strconv.AppendUint(append(dst, `,"sum":`...), uint64(p.Witness.Sum), 10), '}')
	if p.GTIDs != nil {
		dst = jsonx.AppendString(append(dst, `,"gtids":`...), *p.GTIDs)
	}
	return append(dst, '}')
}

// now returns the position of a stream that starts at this moment.
func (s *server) now(ctx context.Context) (p position, err error) {
	p.Server = s.id()
	if s.hasGTIDs() {
		query := "SELECT @@global.gtid_executed"
		if s.mariadb {
			query = "SELECT @@global.gtid_binlog_pos"
		}
		gtids, err := s.conn.Value(query)
		if err != nil {
			return p, err
		}
		p.GTIDs = &gtids
	}
	if p.Place, err = binlog.End(s.conn); err != nil {
		return p, err
	}
	p.Witness, err = binlog.Testify(ctx, s.dial, p.Place.Top())
	return p, err
}

// resume checks that this server's history continues p, and returns p as it
// stands here. Whether the binlog is still there shows when it is asked for.
func (s *server) resume(ctx context.Context, p position) (position, error) {
	if p.Server == s.id() {
		if !s.hasGTIDs() {
			p.GTIDs = nil
		}
		if err := s.recognise(ctx, p); err != nil || p.GTIDs == nil {
			return p, err
		}
	} else if p.GTIDs == nil || !s.hasGTIDs() {
		return p, s.stranger(p, "without GTIDs one cannot go on from the other")
	}
	if !s.mariadb { // which checks GTIDs against its binlog by itself
		if err := s.contains(p); err != nil {
			return p, err
		}
	}
	if p.Server != s.id() {
		p = position{Server: s.id(), GTIDs: p.GTIDs}
	}
	return p, nil
}

func (s *server) stranger(p position, why string) error {
	return sources.Permanent(fmt.Errorf("%w: it followed the server %s, %s is the server %s, and %s; use another directory or source name, or snapshot=always to start over",
		sources.ErrOtherDatabase, p.Server, s.dial.Addr, s.id(), why))
}

// recognise checks that the server's binlog is the one that p was read from.
func (s *server) recognise(ctx context.Context, p position) error {
	files, err := binlog.Files(s.conn)
	if err != nil {
		return err
	}
	if end := files[len(files)-1]; p.GTIDs == nil && end.Before(p.Place) || end.Before(p.Witness.Place) {
		return lossError(fmt.Sprintf("the binlog ends at %s, before the saved %s: it was reset, or the server was restored", end, p.Place))
	}
	if !slices.ContainsFunc(files, func(f binlog.Place) bool { return f.File == p.Witness.File }) {
		return nil
	}
	witness, err := binlog.Testify(ctx, s.dial, p.Witness.Place)
	if err == nil && witness != p.Witness {
		return lossError(fmt.Sprintf("the binlog at %s is not what was read there: it was reset, or the server was restored", p.Witness.Place))
	}
	return err
}

// contains checks that MySQL has every transaction of p. When asked for its
// binlog it looks only at its own.
func (s *server) contains(p position) error {
	// A commit is owned before it is executed, so in this order none is missed.
	owned, err := s.conn.Value("SELECT @@global.gtid_owned")
	if err != nil {
		return err
	}
	executed, err := s.conn.Value("SELECT @@global.gtid_executed")
	if err != nil {
		return err
	}
	has, err := binlog.ParseGTIDs(executed, false)
	if err == nil {
		err = has.Update(regexp.MustCompile(`#\d+`).ReplaceAllString(owned, "")) // less the owners' threads
	}
	if err != nil {
		return fmt.Errorf("reading the server's GTIDs: %w", err)
	}
	saved, err := binlog.ParseGTIDs(*p.GTIDs, false)
	if err != nil {
		return sources.Permanent(fmt.Errorf("the saved GTIDs: %w", err))
	}
	related := p.Server == s.id()
	for origin := range *saved.(*gomysql.MysqlGTIDSet) {
		related = related || (*has.(*gomysql.MysqlGTIDSet))[origin] != nil
	}
	switch {
	case !related:
		return s.stranger(p, "they share no transaction")
	case !has.Contain(saved):
		return lossError(fmt.Sprintf("the server lacks transactions that were delivered: it has %q, and the saved position is %q", has, saved))
	}
	return nil
}
