package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/codec/pgtypes"
	"github.com/walrill/walrill/internal/conn/pgloop"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
)

// A Source captures one database. It serves one Capture at a time.
type Source struct {
	// config is resolved for each use, so renewed TLS and password files count.
	config Config
	// resuming is set once the present Capture has decided on its snapshot, so
	// that a reconnection does not take another.
	resuming atomic.Bool
	// faults are those that the present Capture has met, by table.
	faults map[uint32]fault
	// maxRowBytes is event.MaxAppend, unless a test sets it.
	maxRowBytes int64
	// backlogInterval is 0, for the usual one, unless a test sets it.
	backlogInterval time.Duration
}

var (
	_ sources.Refiller = (*Source)(nil)
	_ sources.Checker  = (*Source)(nil)
	_ sources.Scanner  = (*Source)(nil)
)

// New returns a source. It does no I/O; a bad config is an error from its methods.
func New(config Config) *Source { return &Source{config: config, maxRowBytes: event.MaxAppend} }

// withConn calls f with the settings and a connection.
func (src *Source) withConn(ctx context.Context, f func(*settings, *conn) error) error {
	s, err := src.config.resolve()
	if err != nil {
		return err
	}
	c, err := s.connect(ctx, plainConn)
	if err == nil {
		defer c.close()
		err = f(s, c)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return classify(fmt.Errorf("postgres %q: %w", s.database(), err))
}

func (s *settings) database() string { return cmp.Or(s.driver.Database, s.driver.User) }

// A session is one call of Run.
type session struct {
	*settings
	log         sources.Log
	slot        string // empty in temporary mode
	publication string
	owner       string // whom the publication is managed for

	rescan          chan struct{} // asks for a catalog scan
	backlogInterval time.Duration

	// mu guards the rest. The stream holds it from a transaction's start to its
	// end, so rows are copied only between transactions.
	mu sync.Mutex
	// failed is why the state must not be committed again: it may be half edited.
	failed      error
	progress    sources.Progress
	catalog     *catalog // of the last look before the stream
	ctl         *conn
	types       pgtypes.Catalog
	state       *state
	warned      map[string]bool
	held        map[string]bool // the tables that the log has been told are held back
	faults      map[uint32]fault
	maxRowBytes int64
}

// locked runs f with the state to itself.
func (s *session) locked(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed != nil {
		return s.failed
	}
	err := f()
	if !errors.Is(err, errInterrupted) {
		s.failed = err
	}
	return err
}

// report says how far the source has got.
func (s *session) report() {
	p := &s.progress
	if len(s.state.busy) == 0 {
		p.RowsDone, p.RowsTotal = 0, 0
	}
	if p.Phase, p.Place = sources.PhaseStreaming, s.state.position.String(); s.state.copying() {
		p.Phase, p.RowsTotal = sources.PhaseSnapshot, max(p.RowsTotal, p.RowsDone)
	}
	s.log.Report(*p)
	s.log.ReportSnapshots(s.state.snapshots)
}

// Run implements [sources.Source].
func (src *Source) Run(ctx context.Context, log sources.Log) error {
	if log.Attempt() == 1 || src.faults == nil {
		src.resuming.Store(false)
		src.faults = map[uint32]fault{}
	}
	return src.withConn(ctx, func(settings *settings, c *conn) (err error) {
		s := &session{
			settings: settings, log: log, ctl: c, warned: map[string]bool{}, rescan: make(chan struct{}, 1),
			held: map[string]bool{}, faults: src.faults, maxRowBytes: src.maxRowBytes, backlogInterval: src.backlogInterval,
		}
		if s.Temporary {
			// The replicas of one service share a publication, whose name must
			// not depend on a directory that each start makes anew.
			s.owner = "temporary slots"
			s.publication = cmp.Or(s.Publication, pgloop.Name(log.Name(), strings.Join(s.Tables, ",")))
		} else {
			s.slot = cmp.Or(s.Slot, SlotName(log.ID(), log.Name()))
			s.owner, s.publication = s.slot, cmp.Or(s.Publication, s.slot)
		}
		if _, err := c.query(ctx, pgloop.Announce, SlotName(log.ID(), log.Name())); err != nil {
			return fmt.Errorf("take the source's advisory lock: %w", err)
		}
		if err := s.endEarlierEpochs(ctx); err != nil {
			return err
		}
		if s.state, err = loadState(log); err != nil {
			return err
		}
		return s.run(ctx, &src.resuming)
	})
}

func (s *session) run(ctx context.Context, resuming *atomic.Bool) error {
	mark := s.log.Mark()
	srv, err := readServer(ctx, s.ctl)
	if err != nil {
		return err
	}
	if err := sources.Bind(ctx, s.log, fmt.Sprintf("PostgreSQL database %q", srv.Database)); err != nil {
		return err
	}
	if s.Temporary && s.state.origin.System != "" {
		return sources.Permanent(fmt.Errorf("source %q has a lasting position in this directory, and temporary mode would empty its targets; "+
			"leave out temporary, or use another directory", s.log.Name()))
	}
	if s.Snapshot == sources.SnapshotInitialOnly && s.state.origin.Finished {
		return s.finish(ctx, mark)
	}
	first, err := s.open(ctx, srv)
	if !s.Temporary && (err == nil || s.state.origin.MadeSlot) {
		s.log.UsesSlot(s.slot)
		s.watchBacklog(ctx, s.slot) // for a run that fails too
	}
	if err != nil {
		return err
	}
	if s.Temporary {
		s.watchBacklog(ctx, first.slot)
		return s.stream(ctx, first.conn, first.slot)
	}
	if first != nil {
		resuming.Store(true)
		err = s.copyAtCut(ctx, first)
	} else if !resuming.Load() {
		err = s.snapshotAgain(ctx)
		resuming.Store(err == nil)
	}
	if err == nil && (s.Snapshot != sources.SnapshotInitialOnly || s.state.copying()) {
		err = s.streamSlot(ctx) // which ends only if the source is to finish
	}
	if err != nil {
		return err
	}
	return s.finish(ctx, mark)
}

// snapshotAgain does what the snapshot mode asks of a Capture that is not the first.
func (s *session) snapshotAgain(ctx context.Context) error {
	for _, t := range s.state.sorted() {
		if t.load() != nil || t.Held || !s.selects(t.Name) {
			continue
		}
		answer, err := s.askSnapshot(ctx, t.Name, false)
		if err != nil {
			return err
		}
		if answer.Copy {
			s.state.reload(t, answer.Where)
		}
	}
	return s.state.flush(ctx)
}

func (s *session) askSnapshot(ctx context.Context, table string, isNew bool) (sources.SnapshotAnswer, error) {
	return sourcekit.Ask(ctx, s.Snapshot, s.CustomSnapshot, sources.SnapshotQuestion{Table: table, New: isNew})
}

// finish ends a source that only snapshots. A slot that it named itself would
// keep WAL for ever.
func (s *session) finish(ctx context.Context, mark sources.Mark) error {
	s.state.origin.Finished = len(s.held) == 0 // or else the next run starts over
	s.state.saveOrigin()
	if err := s.state.flushDurably(ctx); err != nil {
		return err
	}
	if s.state.origin.MadeSlot {
		if _, err := remove(ctx, s.ctl, s.slot); err != nil {
			return err
		}
	}
	s.log.Reached(mark)
	return nil
}

// warn tells the logger and the consumers of something that changes cannot say.
func (s *session) warn(ctx context.Context, format string, args ...any) error {
	return s.log.Notify(ctx, event.Warning, fmt.Sprintf(format, args...))
}

// warnOnce warns of a lasting condition, once in a session.
func (s *session) warnOnce(ctx context.Context, text, remedy string) error {
	if s.warned[text] {
		return nil
	}
	s.warned[text] = true
	return s.warn(ctx, "%s; %s", text, remedy)
}

// open checks the set-up and whether the saved position can still be streamed
// from. If it can, open returns nil. Otherwise the source starts anew, at the
// cut that open returns.
func (s *session) open(ctx context.Context, srv *server) (*cut, error) {
	if srv.Standby {
		// Not permanent: it may be about to be promoted.
		return nil, errors.New("the server is a standby; connect to the primary")
	}
	f := s.checkServer(srv, s.slot)
	if srv.Version < oldestVersion {
		return nil, f.err()
	}
	cat, err := s.look(ctx, s.ctl, nil)
	if err != nil {
		return nil, err
	}
	s.catalog = cat
	if s.state.origin.Publication == 0 {
		// Later, one bad table must not stop the others: catalog scans hold it back.
		_, more, err := s.checkSetup(ctx, s.ctl, srv, cat, s.owner)
		if err != nil {
			return nil, err
		}
		f = append(f, more...)
		for _, finding := range f {
			if finding.Severity == sources.Caution {
				s.log.Logger().Warn(finding.Text, "remedy", finding.Remedy)
				s.warned[finding.Text] = true
			}
		}
	} else {
		names := cat.names()
		for _, a := range s.state.aliases {
			names = append(names, a.Tables...)
		}
		f = append(f, s.checkWhereNames(names)...)
	}
	if err := f.err(); err != nil {
		return nil, err
	}
	if s.Temporary {
		return s.openTemporary(ctx)
	}
	slot, err := idleSlot(ctx, s.ctl, s.slot)
	if err != nil {
		return nil, err
	}
	gap, err := s.verifyOrigin(ctx, srv, slot, cat)
	if err != nil {
		return nil, err
	}
	if gap.cause != "" {
		apply := s.OnLostHistory.Lost
		if gap.replaced {
			apply = s.OnLostHistory.Replaced
		}
		if err := apply(ctx, s.log, gap.cause); err != nil {
			return nil, err
		}
		s.state.origin.Reloading = true
	}
	// A config reload may yet be refused, and the publication must then be as it was.
	if err := trial.From(ctx).Pass(ctx); err != nil {
		return nil, err
	}
	if !s.state.origin.Announces && !gap.replaced && s.state.position != 0 {
		if err := s.upgradeAnnouncements(ctx, cat); err != nil {
			return nil, err
		}
	}
	if gap.cause == "" && s.state.position != 0 {
		if err := s.allowFailover(ctx, slot); err != nil {
			return nil, err
		}
		return nil, s.followSettings(ctx, cat)
	}
	return s.startAnew(ctx, slot, cat.publication)
}

// followSettings acts on what the user has changed since the last run, before
// the stream does.
func (s *session) followSettings(ctx context.Context, cat *catalog) error {
	today := cat.byOID()
	for _, entry := range s.state.sorted() {
		var err error
		switch t := today[entry.OID]; {
		case s.wants(entry.Name):
		case t != nil && s.selects(t.name) && s.state.announced[t.OID] != nil && s.state.holder(t.name) == nil:
			if err = s.rename(ctx, entry, t.Schema, t.name); err == nil {
				err = s.announceName(ctx, entry)
			}
		default:
			s.state.forget(entry)
			if err := s.retire(ctx, entry.OID); err != nil {
				return err
			}
			continue
		}
		if err != nil {
			return err
		}
		if s.followCondition(entry); entry.Held && s.Snapshot == sources.SnapshotInitialOnly {
			s.state.reload(entry) // the stream runs only for a job in this mode
		}
	}
	return nil
}

// startAnew makes the publication and the slot, and plans the first snapshot.
func (s *session) startAnew(ctx context.Context, slot slotInfo, before publication) (*cut, error) {
	takesOver := s.TakeOver && !s.state.origin.Reloading
	if takesOver && (slot.Name == "" || slot.Lost || before.OID == 0) {
		return nil, sources.Permanent(fmt.Errorf("slot %s or publication %s is missing, or the slot has lost its WAL, so nothing can be taken over without a gap; "+
			"correct their names, or leave out take_over to start with a snapshot", s.slot, s.publication))
	}
	// What we create next must not be taken for somebody else's after a crash.
	for _, t := range s.state.sorted() {
		if !t.Held {
			s.state.forget(t)
		}
	}
	s.state.origin.MadeSlot = s.state.origin.MadeSlot || slot.Name == ""
	s.state.position, s.state.origin.Read, s.state.origin.Begun = 0, 0, false
	if err := s.state.flushDurably(ctx); err != nil {
		return nil, err
	}
	cat, err := s.publishAndScan(ctx, s.ctl, s.catalog)
	if err != nil {
		return nil, err
	}
	if s.catalog = cat; takesOver || slot.Name != "" && s.Snapshot == sources.SnapshotNever && !s.state.origin.Reloading && before.OID != 0 {
		// The user's own slot says where to start.
		return nil, s.begin(ctx, cat, slot.Confirmed, true)
	}
	name := s.slot
	if slot.Name != "" && !slot.Lost && !s.state.origin.MadeSlot {
		name = "" // keep the user's slot as it was made
	} else if slot.Name != "" {
		if err := dropSlot(ctx, s.ctl, s.slot); err != nil {
			return nil, err
		}
	}
	return s.beginAtCut(ctx, name, nil)
}

// beginAtCut makes the named slot, or with no name a temporary one, and begins
// there. With no catalog scan it takes one at the cut.
func (s *session) beginAtCut(ctx context.Context, slot string, cat *catalog) (*cut, error) {
	c, err := s.connect(ctx, replicationConn)
	if err != nil {
		return nil, err
	}
	k, err := s.cutOn(ctx, c, slot)
	if err == nil && cat == nil {
		cat, err = s.scanAt(ctx, k)
	}
	if err == nil {
		err = s.begin(ctx, cat, k.at, false)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	k.catalog, s.catalog = cat, cat
	return k, nil
}

func (s *session) scanAt(ctx context.Context, k *cut) (*catalog, error) {
	if err := k.begin(ctx, s.ctl); err != nil {
		return nil, err
	}
	cat, err := s.lookWithin(ctx, s.ctl, s.catalog)
	if err != nil {
		return nil, err
	}
	return cat, s.ctl.exec(ctx, "COMMIT")
}

// begin commits the position to start from, with the tables to capture. It is
// early if the catalog scan is younger.
func (s *session) begin(ctx context.Context, cat *catalog, at lsn, early bool) error {
	s.state.position, s.state.last = at, commitMark{at: at}
	reloading := s.state.origin.Reloading
	fit, _ := s.sortTables(cat, cat.publication.managedFor(s.owner))
	for _, t := range fit {
		if t.stamp == "" {
			continue
		}
		held := s.state.tables[t.OID]
		entry := s.track(cat, t)
		entry.Copied = s.TakeOver // by the other reader
		if entry.truncateDue = s.Temporary; s.Temporary || !s.selects(t.name) {
			continue
		}
		answer, err := s.askSnapshot(ctx, t.name, true)
		if err != nil {
			return err
		}
		if answer.Copy && !s.TakeOver || reloading || held != nil {
			entry.bare = !reloading
			s.state.reload(entry, answer.Where)
		}
	}
	s.state.origin.Publication, s.state.origin.Reloading, s.state.origin.Announces = cat.publication.OID, false, true
	s.state.saveOrigin()
	if err := s.followCatalog(ctx, cat, nil); err != nil {
		return err
	}
	if err := s.announceCatalog(ctx, cat, nil); err != nil {
		return err
	}
	for _, entry := range s.state.tables {
		entry.Early = early
	}
	return s.state.flush(ctx)
}

// openTemporary makes a slot that lives as long as the cut's connection.
func (s *session) openTemporary(ctx context.Context) (*cut, error) {
	if err := trial.From(ctx).Pass(ctx); err != nil {
		return nil, err
	}
	cat, err := s.publishAndScan(ctx, s.ctl, s.catalog)
	if err != nil {
		return nil, err
	}
	for _, t := range s.state.sorted() {
		s.state.forget(t)
	}
	return s.beginAtCut(ctx, "", cat)
}
