package walrill

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/sources"
)

func TestAMaskThatNamesNoTableShowsNothing(t *testing.T) {
	e, s := open(t, t.TempDir(), Options{}), newShop("orders", "users")
	s.serve(t, e)
	for _, p := range []string{"customers.secret", "crm.customers.secret"} {
		r := new(recorder)
		err := e.Consume(bounded(t), p, wrap.MaskColumns(r, p), UntilEnd())
		if err == nil || !strings.Contains(err.Error(), "names no table") || len(r.events()) > 0 {
			t.Errorf("%s passed %q, with %v", p, story(r.events()), err)
		}
	}
	for name, c := range map[string]func(Consumer) Consumer{
		"right":       func(c Consumer) Consumer { return wrap.MaskColumns(c, "users.secret") },
		"yet-to-come": func(c Consumer) Consumer { return wrap.MaskColumns(c, "users.secret", "customers.secret*") },
		"harmless":    func(c Consumer) Consumer { return wrap.MaskColumns(c, "users.secret", "customers.ssn") },
	} {
		wantStory(t, catchUp(t, e, name, c), "read orders, masked users")
	}
}

func TestAMaskThatNamesNoTableOfAHostShowsNothing(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	for _, c := range []Change{{Table: "blobs", After: []byte("no JSON")}, {Table: "orders", After: []byte(`{"id":1}`)}, {Table: "users", After: []byte(`{"ssn":"1"}`)}} {
		c.Op = Insert
		_, err := e.Append(t.Context(), c)
		must(t, err)
	}
	r := new(recorder)
	if err := e.Consume(bounded(t), "c", wrap.DropColumns(r, "customers.ssn"), UntilEnd(), BatchEvents(1)); err == nil {
		t.Error("there is no error")
	}
	wantStory(t, r.events(), "insert blobs, insert orders")
}

func TestAMaskThatHasMatchedOutlastsItsRows(t *testing.T) {
	e := open(t, t.TempDir(), Options{RetainBytes: -1})
	add := func(table string) {
		_, err := e.Append(t.Context(), Change{Op: Insert, Table: table, After: []byte(`{"email":"a"}`)})
		must(t, err)
	}
	ctx, stop := context.WithCancel(bounded(t))
	ended := make(chan error)
	go func() { ended <- e.Consume(ctx, "c", wrap.MaskColumns(new(recorder), "users.email")) }()
	awaitMode(t, e, "c", ModeOnline)
	add("users")
	seen := e.End()
	must(t, e.Wait(ctx, "c", appendRows(t, e, 0, 300)[299]))
	stop()
	wantErr(t, <-ended, context.Canceled)
	if oldest := tidy(t, e).Oldest; oldest < seen {
		t.Fatalf("the log starts at %d, and so still has the row", oldest)
	}
	add("shops")
	must(t, e.Consume(bounded(t), "c", wrap.MaskColumns(new(recorder), "users.email"), UntilEnd()))
}

// A slowShop has a table that it has yet to tell the log of, and cannot list it at first.
type slowShop struct {
	*shop
	asked atomic.Int32
}

func (s *slowShop) Tables(context.Context) ([]sources.Table, error) {
	if s.asked.Add(1) == 1 {
		return nil, sources.Permanent(errors.New("not now"))
	}
	return []sources.Table{{Name: "users", Schema: tableCalled("users")}}, nil
}

func TestAMaskMayNameATableThatIsNotYetInTheLog(t *testing.T) {
	e := open(t, t.TempDir(), Options{})
	start(t, func(ctx context.Context) error { return e.Capture(ctx, "shop", &slowShop{shop: newShop("orders")}) })
	settle(t, e)
	wantStory(t, catchUp(t, e, "c", func(c Consumer) Consumer { return wrap.MaskColumns(c, "users.secret") }), "read orders")
}
