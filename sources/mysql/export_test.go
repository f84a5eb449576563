package mysql

import (
	"context"
	"net"
	"time"
)

// Via makes every connection go to addr, whatever the URL names.
func (s *Source) Via(addr string) *Source {
	s.settings.dialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	return s
}

// SetMaxTally bounds the rows that a copy in one piece keeps count of.
func (s *Source) SetMaxTally(n int) { s.settings.maxTally = n }

// SetMaxRowBytes tells the source of a log with a lower limit.
func (s *Source) SetMaxRowBytes(n int) { s.settings.maxRowBytes = n }

// SetBacklogInterval says how often the backlog is measured.
func (s *Source) SetBacklogInterval(d time.Duration) {
	if s.settings != nil {
		s.settings.backlogInterval = d
	}
}
