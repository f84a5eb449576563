package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/walrill/walrill/sources"
)

// standbys is what a server knows of its physical standbys, or of being one.
type standbys struct {
	Attached int    // that stream from it
	Syncing  int    // that copy its failover slots
	Awaited  string // synchronized_standby_slots

	// A standby's own settings.
	Syncs, Feedback, HasSlot, NamesDatabase bool
	// Copies are its failover slots that would outlast a promotion.
	Copies []string
}

func readStandbys(ctx context.Context, c *conn) (standbys, error) {
	// Any user sees a session's database and name. Only a superuser sees primary_conninfo.
	s, err := selectOne[standbys](ctx, c, `SELECT
		(SELECT count(*) FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL) AS attached,
		(SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE '%slotsync worker') AS syncing,
		current_setting('synchronized_standby_slots', true) AS awaited,
		current_setting('sync_replication_slots', true) = 'on' AS syncs,
		current_setting('hot_standby_feedback') = 'on' AS feedback,
		current_setting('primary_slot_name') <> '' AS hasslot,
		NOT EXISTS (SELECT FROM pg_settings WHERE name = 'primary_conninfo' AND setting !~ 'dbname|^postgres') AS namesdatabase,
		ARRAY(SELECT slot_name FROM pg_replication_slots s WHERE to_jsonb(s) @> '{"synced": true, "invalidation_reason": null}'
			AND NOT temporary AND database = current_database() ORDER BY 1) AS copies`)
	if err != nil {
		return s, fmt.Errorf("read the server's standbys: %w", err)
	}
	return s, nil
}

// checkFailover says what a promotion of one of the primary's standbys would cost.
func (s *settings) checkFailover(srv *server, name string) (f findings) {
	if s.Temporary || s.Snapshot == sources.SnapshotInitialOnly {
		return nil
	}
	var physical []string
	for _, slot := range srv.slots {
		if slot.Plugin == "" && slot.Active && !slot.Temporary {
			physical = append(physical, slot.Name)
		}
	}
	for awaited := range strings.FieldsFuncSeq(strings.ToLower(srv.standbys.Awaited), func(r rune) bool { return strings.ContainsRune(`, "`, r) }) {
		if !slices.Contains(physical, awaited) {
			f.add(sources.Caution, "start that standby, or take its slot out of the setting",
				"the server sends no change until a standby reads slot %s, which synchronized_standby_slots names", awaited)
		}
	}
	switch {
	case srv.standbys.Attached == 0:
		return f
	case srv.Version < version17:
		f.add(sources.Caution, "upgrade to 17 or later, or have your failover manager copy the slot",
			"PostgreSQL %s keeps no slot on its standbys, so a promotion means a reload", srv.Release)
		return f
	}
	if slices.ContainsFunc(srv.slots, func(slot slotInfo) bool { return slot.Name == name && !slot.Failover }) {
		f.add(sources.Caution, "if Walrill made it, the next run sees to that; else stop the source and run "+alterToFailover(name)+" in psql with replication=database",
			"slot %s is no failover slot, so a promotion means a reload", name)
	}
	if srv.standbys.Syncing == 0 {
		f.add(sources.Caution, "on the standby set sync_replication_slots = on, hot_standby_feedback = on, primary_slot_name, and a dbname in primary_conninfo; "+
			"walrill check with the standby's URL says which is missing", "no standby copies the failover slots, so a promotion means a reload")
	}
	if srv.standbys.Awaited == "" {
		slots := "'SLOT'"
		if physical != nil {
			slots = quoteText(strings.Join(physical, ","))
		}
		f.add(sources.Caution, srv.Service.set("synchronized_standby_slots", slots)+", with the slots of the standbys that may be promoted, and reload the settings",
			"the source can get ahead of the standbys, and then stops at a promotion")
	}
	if f == nil {
		f.add(sources.OK, "", "a standby copies the failover slots, and gets each change before the source does")
	}
	return f
}

// checkStandby says what a standby lacks to be promoted with the slot.
func (s *settings) checkStandby(srv *server, name string) (f findings) {
	if srv.Version < version17 {
		return nil
	}
	need := func(has bool, setting, remedy string) {
		if !has {
			f.add(sources.Caution, remedy, "the standby needs %s to copy the failover slots", setting)
		}
	}
	own, reload := srv.standbys, ", and reload the settings"
	need(srv.WalLevel == "logical", "wal_level = logical", srv.Service.logicalWAL())
	need(own.Syncs, "sync_replication_slots", srv.Service.set("sync_replication_slots", "on")+reload)
	need(own.Feedback, "hot_standby_feedback", srv.Service.set("hot_standby_feedback", "on")+reload)
	need(own.HasSlot, "a slot of its own", "on the primary run SELECT pg_create_physical_replication_slot('standby'); here "+srv.Service.set("primary_slot_name", "'standby'")+reload)
	need(own.NamesDatabase, "a database in primary_conninfo", "add dbname=postgres to it"+reload)
	copies := slices.DeleteFunc(own.Copies, func(slot string) bool { return name != "" && slot != name })
	for _, slot := range copies {
		f.add(sources.OK, "", "the standby has slot %s, and can be promoted with it", slot)
	}
	if f == nil {
		f.add(sources.Caution, "let the source run, and check again in a minute", "the standby has no copy of the slot yet")
	}
	return f
}

func alterToFailover(slot string) string {
	return "ALTER_REPLICATION_SLOT " + quoteName(slot) + " (FAILOVER true)"
}

// allowFailover is for a slot that the source made on an older server, or in an older release.
func (s *session) allowFailover(ctx context.Context, slot slotInfo) error {
	if slot.Failover || !s.state.origin.MadeSlot || s.catalog.version < version17 {
		return nil
	}
	c, err := s.connect(ctx, replicationConn)
	if err != nil {
		return err
	}
	defer c.close()
	if err := c.exec(ctx, alterToFailover(slot.Name)); err != nil {
		return fmt.Errorf("make %s a failover slot: %w", slot.Name, err)
	}
	return nil
}
