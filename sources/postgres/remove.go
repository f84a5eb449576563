package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/sources"
)

// Remove drops the slot named in the config, and the publication if the source
// made it. It returns what it dropped. The source must not be running; one that
// runs again has lost its history.
func (src *Source) Remove(ctx context.Context) (dropped []string, err error) {
	err = src.withConn(ctx, func(s *settings, c *conn) error {
		if s.Slot == "" {
			return sources.Permanent(errors.New("no slot is named; set Config.Slot, to what SlotName returns if the source ran without one"))
		}
		dropped, err = remove(ctx, c, s.Slot)
		return err
	})
	return dropped, err
}

func remove(ctx context.Context, c *conn, slot string) (dropped []string, err error) {
	srv, err := readServer(ctx, c)
	if err != nil {
		return nil, err
	}
	info, err := idleSlot(ctx, c, slot)
	if err != nil {
		return nil, err
	}
	if info.Name != "" {
		if info.Database != srv.Database || info.Plugin != "pgoutput" {
			return nil, sources.Permanent(fmt.Errorf("slot %s is not a pgoutput slot of this database, and is left alone", slot))
		}
		if err := dropSlot(ctx, c, slot); err != nil {
			return nil, err
		}
		dropped = append(dropped, "slot "+slot)
	}
	// By its comment, so that the slot's name is enough to find it.
	made, err := selectAll[struct{ Name string }](ctx, c,
		"SELECT pubname AS name FROM pg_publication WHERE obj_description(oid, 'pg_publication') = $1", ownerComment(slot))
	for _, p := range made {
		if err := c.exec(ctx, "DROP PUBLICATION "+quoteName(p.Name)); err != nil {
			return dropped, fmt.Errorf("drop publication %s: %w", p.Name, err)
		}
		dropped = append(dropped, "publication "+p.Name)
	}
	return dropped, err
}
