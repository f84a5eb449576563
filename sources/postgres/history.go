package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
)

// verifyOrigin says why changes have been missed, if any have. It notes the
// server's present identity in the state.
func (s *session) verifyOrigin(ctx context.Context, srv *server, slot slotInfo, p publication) (cause string, err error) {
	c, err := s.connect(ctx, replicationConn)
	if err != nil {
		return "", err
	}
	defer c.close()
	now, err := pglogrepl.IdentifySystem(ctx, c.PgConn)
	if err != nil {
		return "", fmt.Errorf("identify the server: %w", err)
	}
	was, position := s.state.origin, s.state.position
	o := &s.state.origin
	o.System, o.Timeline, o.Started, o.Finished = now.SystemID, now.Timeline, srv.Started, false
	s.state.saveOrigin()
	if position == 0 {
		if was.System == "" && slot.Name != "" && (slot.Used || slot.Lost || p.OID != 0 && p.managedFor(s.owner)) {
			return "slot " + s.slot + " has been read before, and this directory has none of that", nil
		}
		return "", nil
	}
	if was.System != now.SystemID {
		return fmt.Sprintf("the server is system %s, and was %s", now.SystemID, was.System), nil
	}
	if was.Timeline != now.Timeline {
		if end, err := timelineEnd(ctx, c, now.Timeline, was.Timeline); err != nil || end < position {
			return fmt.Sprintf("the server was promoted to timeline %d without all changes up to %s", now.Timeline, position), err
		}
	}
	switch {
	case now.XLogPos < position:
		return fmt.Sprintf("the server's WAL ends at %s, before the saved position %s", now.XLogPos, position), nil
	case slot.Name == "":
		return "slot " + s.slot + " no longer exists", nil
	case slot.Lost:
		return "the server has invalidated slot " + s.slot + " and removed its WAL", nil
	case slot.Confirmed > position:
		return fmt.Sprintf("slot %s is at %s, past the saved position %s", s.slot, slot.Confirmed, position), nil
	case p.OID != was.Publication:
		return "publication " + s.publication + " was dropped or replaced", nil
	case was.Started != srv.Started && slot.Confirmed < position:
		if same, err := s.retrace(ctx, c, slot.Confirmed); err != nil || !same {
			return fmt.Sprintf("the server has other changes before %s than it sent, as after a restore", position), err
		}
	}
	return "", nil
}

// timelineEnd returns where the server's history left the given timeline, or 0
// if it was never on it.
func timelineEnd(ctx context.Context, c *conn, current, timeline int32) (lsn, error) {
	if timeline > current {
		return 0, nil
	}
	history, err := pglogrepl.TimelineHistory(ctx, c.PgConn, current)
	if err != nil {
		return 0, fmt.Errorf("read the history of timeline %d: %w", current, err)
	}
	for line := range strings.Lines(string(history.Content)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.Itoa(int(timeline)) {
			return pglogrepl.ParseLSN(fields[1])
		}
	}
	return 0, nil
}

// retrace reports whether the server, asked again, sends the last transaction
// that it sent before the position, and none after it. Nothing else gives away
// a server that was restored from a copy of its files, slot and all, and has
// since written past the position.
func (s *session) retrace(ctx context.Context, c *conn, confirmed lsn) (same bool, err error) {
	last, position := s.state.last, s.state.position
	due := last.time != 0 && last.at >= confirmed
	if err := s.startReplication(ctx, c, s.slot, max(last.at, confirmed)); err != nil {
		return false, err
	}
	defer context.AfterFunc(ctx, func() { _ = c.Conn().Close() })()
	for {
		m, err := c.receive()
		if err != nil {
			return false, err
		}
		if m.replyRequested {
			if err := pglogrepl.SendStandbyStatusUpdate(ctx, c.PgConn, pglogrepl.StandbyStatusUpdate{}); err != nil {
				return false, err
			}
		}
		if m.data == nil && m.at >= position {
			return !due, nil
		}
		if m.data == nil || pglogrepl.MessageType(m.data[0]) != pglogrepl.MessageTypeBegin {
			continue
		}
		var begin pglogrepl.BeginMessage
		switch err := begin.Decode(m.data[1:]); {
		case err != nil || begin.FinalLSN >= position:
			return !due, err
		case markOf(&begin) != last:
			return false, nil
		}
		due = false
	}
}
