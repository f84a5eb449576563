package icebergsink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	ice "github.com/apache/iceberg-go/table"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/lake/internal/catalog"
)

// A flaky catalog fails some changes before they happen, some after, and some that happen later.
type flaky struct {
	catalog.Catalog
	*faults
}

type faults struct {
	mu     sync.Mutex
	random *rand.Rand // nil while all is well
	late   []func(catalog.Catalog) error
}

var errFault = errors.New("simulated fault of the catalog")

func (f flaky) change(do func(catalog.Catalog) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.random == nil {
		return do(f.Catalog)
	}
	switch f.random.IntN(24) {
	case 0:
	case 1:
		_ = do(f.Catalog)
	case 2:
		f.late = append(f.late, do)
	case 3, 4, 5, 6:
		for _, late := range f.late {
			_ = late(f.Catalog)
		}
		f.late = nil
		fallthrough
	default:
		return do(f.Catalog)
	}
	return errFault
}

func (f flaky) Commit(ctx context.Context, name catalog.Name, requirements []ice.Requirement, updates []ice.Update) (ice.Metadata, error) {
	var metadata ice.Metadata
	err := f.change(func(c catalog.Catalog) (err error) {
		metadata, err = c.Commit(ctx, name, requirements, updates)
		return err
	})
	if err != nil {
		return nil, err
	}
	return metadata, nil
}

func (f flaky) Create(ctx context.Context, name catalog.Name, schema *iceberg.Schema, properties iceberg.Properties) (ice.Metadata, error) {
	var metadata ice.Metadata
	err := f.change(func(c catalog.Catalog) (err error) {
		if c == f.Catalog { // a late one is for a name that may have been given up since
			metadata, err = c.Create(ctx, name, schema, properties)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return metadata, nil
}

func (f flaky) Rename(ctx context.Context, from, to catalog.Name) error {
	return f.change(func(c catalog.Catalog) error {
		if c != f.Catalog {
			return nil
		}
		return c.Rename(ctx, from, to)
	})
}

// A modelRow has JSON by column ID.
type modelRow map[int]string

type modelTable struct {
	relation
	rows     []modelRow
	lastID   int
	unloaded []event.Change // the rest of a reload
	// shown has what the table held after each transaction. A reader may see no other.
	shown map[string]bool
}

func (t *modelTable) image(row modelRow, without ...string) string {
	var object []byte
	for _, c := range t.Columns {
		if value, ok := row[c.ID]; !slices.Contains(without, c.Name) && ok {
			object = appendMember(object, c.Name, []byte(value))
		} else if !slices.Contains(without, c.Name) {
			object = appendMember(object, c.Name, []byte("null"))
		}
	}
	return string(append(object, '}'))
}

func (t *modelTable) images() (rows []string) {
	for _, row := range t.rows {
		rows = append(rows, t.image(row))
	}
	slices.Sort(rows)
	return rows
}

// A model is a source that writes and migrates at random.
type model struct {
	*rig
	random *rand.Rand
	tables []*modelTable
	serial int
	tx     []event.Change
}

func (m *model) next() int { m.serial++; return m.serial }

func (m *model) create(name string, keyed bool) *modelTable {
	var key []string
	if keyed {
		key = []string{"id"}
	}
	t := &modelTable{lastID: 3, shown: map[string]bool{"": true}, relation: newRelation(name, key,
		event.Column{Name: "id", Type: event.Int, Precision: 32}, event.Column{Name: "a"}, event.Column{Name: "b", Type: event.Decimal, Precision: 6, Scale: 2})}
	t.ID = fmt.Sprint(m.next())
	m.tx = append(m.tx, t.ddl(event.Step{Kind: event.TableCreated}), t.mark(event.Loaded))
	return t
}

func (m *model) value(c event.Column) string {
	switch n := m.random.IntN(5); {
	case n == 0:
		return "null"
	case c.Type == event.Decimal:
		return []string{`"NaN"`, "-1.50", "0.00", "9999.99"}[n-1]
	default:
		return fmt.Sprintf(`"%s"`, strings.Repeat("é", n))
	}
}

func (m *model) write(t *modelTable) {
	row, keyed := modelRow{1: fmt.Sprint(m.random.IntN(24) - 4)}, len(t.Key) > 0
	taken := keyed && slices.ContainsFunc(t.rows, func(other modelRow) bool { return other[1] == row[1] })
	for _, c := range t.Columns[1:] {
		row[c.ID] = m.value(c)
	}
	if len(t.rows) == 0 || !taken && m.random.IntN(2) == 0 {
		if !keyed && len(t.rows) > 0 && m.random.IntN(2) == 0 {
			row = t.rows[0]
		}
		t.rows, m.tx = append(t.rows, row), append(m.tx, t.insert(t.image(row)))
		return
	}
	i := m.random.IntN(len(t.rows))
	old := t.rows[i]
	before := t.image(old)
	if keyed {
		before = `{"id":` + old[1] + "}"
	}
	if m.random.IntN(4) == 0 {
		t.rows, m.tx = slices.Delete(t.rows, i, i+1), append(m.tx, t.delete(before))
		return
	}
	if taken {
		row[1], before = old[1], ""
	}
	var unchanged []string
	for _, c := range t.Columns[1:] {
		if m.random.IntN(2) == 0 {
			if unchanged, row[c.ID] = append(unchanged, c.Name), old[c.ID]; old[c.ID] == "" {
				delete(row, c.ID)
			}
		}
	}
	t.rows[i], m.tx = row, append(m.tx, t.update(before, t.image(row, unchanged...), unchanged...))
}

func (m *model) alter(t *modelTable, change func(*event.Schema), steps ...event.Step) {
	t.relation = t.altered(change)
	m.tx = append(m.tx, t.ddl(steps...))
}

func (m *model) rename(t *modelTable, to string) {
	m.alter(t, func(s *event.Schema) { s.Name = to }, event.Step{Kind: event.TableRenamed, Was: "public." + t.Name})
}

// startReload may leave the end of the reload to a later transaction.
func (m *model) startReload(t *modelTable) {
	changes := t.reload(t.images()...)
	cut := 1 + m.random.IntN(len(changes))
	m.tx, t.unloaded = append(m.tx, changes[:cut]...), changes[cut:]
}

func (m *model) migrate(t *modelTable) {
	last := len(t.Columns) - 1
	switch m.random.IntN(11) {
	case 0:
		t.rows, m.tx = nil, append(m.tx, t.mark(event.Truncate))
	case 1: // perhaps under the name of one that was dropped
		t.lastID++
		c := event.Column{Name: "b", ID: t.lastID, Type: event.Decimal, Precision: 6, Scale: 2}
		if t.Column("b") != nil {
			c = event.Column{Name: fmt.Sprint("c", t.lastID), ID: t.lastID}
		}
		m.alter(t, func(s *event.Schema) { s.Columns = append(s.Columns, c) })
	case 2:
		m.alter(t, func(s *event.Schema) { s.Columns = s.Columns[:max(last, 2)] })
	case 3:
		m.alter(t, func(s *event.Schema) {
			s.Columns[1].Name, s.Columns[last].Name = s.Columns[last].Name, s.Columns[1].Name
		})
	case 4:
		m.alter(t, func(s *event.Schema) {
			if s.Columns[0].Precision = 64; s.Columns[last].Type == event.Decimal {
				s.Columns[last].Precision = min(s.Columns[last].Precision+7, 38)
			}
		})
	case 5:
		m.alter(t, func(s *event.Schema) { s.Columns[last].Type, s.Columns[last].Precision = event.Text, 0 })
		for i, row := range t.rows {
			t.rows[i] = maps.Clone(row)
			t.rows[i][t.Columns[last].ID] = `"converted"`
		}
		m.startReload(t)
	case 6:
		m.startReload(t)
	case 7:
		m.rename(t, fmt.Sprint("t", m.next()))
	case 8:
		if other, name := m.tables[m.random.IntN(len(m.tables))], t.Name; other != t && len(other.unloaded) == 0 {
			m.rename(t, other.Name)
			m.rename(other, name)
		}
	case 9:
		m.tx = append(m.tx, t.ddl(event.Step{Kind: event.TableDropped}))
		shown := t.shown
		shown[strings.Join(t.images(), "\n")] = true
		*t = *m.create(t.Name, len(t.Key) > 0)
		t.shown = shown
	}
}

func (m *model) finishReload(t *modelTable) { m.tx, t.unloaded = append(m.tx, t.unloaded...), nil }

func (m *model) transact() {
	for _, ref := range m.refills {
		if i := slices.IndexFunc(m.tables, func(t *modelTable) bool { return t.ID == ref.ID }); i >= 0 {
			m.startReload(m.tables[i])
		}
	}
	m.refills = nil
	for range 1 + m.random.IntN(20) {
		t := m.tables[m.random.IntN(len(m.tables))]
		if m.finishReload(t); m.random.IntN(20) == 0 {
			m.migrate(t)
		} else {
			m.write(t)
		}
	}
	m.endTransaction()
}

func (m *model) endTransaction() {
	m.record(m.tx...)
	m.tx = nil
	for _, t := range m.tables {
		t.shown[strings.Join(t.images(), "\n")] = true
	}
}

// checkShown fails if a table that has not been rolled back shows what no transaction left.
func (m *model) checkShown() {
	for _, t := range m.tables {
		rows, err := m.scan("public." + t.Name)
		if err != nil {
			m.t.Fatal(err)
		}
		text := strings.Join(rows, "\n")
		if !slices.ContainsFunc(m.tables, func(t *modelTable) bool { return t.shown[text] }) && !m.load(t.Name).RolledBack() {
			m.t.Fatalf("%s shows what it never held:\n%s", t.Name, text)
		}
	}
}

// cutPower leaves the indexes, which are never synced, as a disk might.
func (m *model) cutPower() {
	m.kill()
	runs, _ := filepath.Glob(filepath.Join(m.dir, ".index", "*", "*"))
	for _, path := range runs {
		content, _ := os.ReadFile(path)
		switch m.random.IntN(4) {
		case 0:
			content = content[:len(content)/2]
		case 1:
			clear(content)
		case 2:
			slices.Reverse(content[:min(len(content), 16)])
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			m.t.Fatal(err)
		}
	}
}

func (m *model) rollBack(t *modelTable) {
	lake := m.lake()
	defer lake.Catalog.Close()
	if held, err := lake.Load(m.t.Context(), catalog.Name{Namespace: "public", Table: t.Name}); err == nil {
		if s := held.Metadata.CurrentSnapshot(); s != nil && s.ParentSnapshotID != nil && held.Metadata.SnapshotByID(*s.ParentSnapshotID) != nil {
			m.foreign(t.Name, ice.NewSetSnapshotRefUpdate(ice.MainBranch, *s.ParentSnapshotID, ice.BranchRef, 0, 0, 0))
		}
	}
}

func (r *rig) foreign(name string, updates ...ice.Update) {
	r.t.Helper()
	if _, err := r.lake().Catalog.Commit(r.t.Context(), catalog.Name{Namespace: "public", Table: name}, nil, updates); err != nil {
		r.t.Fatal(err)
	}
}

func TestModel(t *testing.T) {
	for seed := range uint64(testenv.Rounds(4, 100)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			params := []string{"deletes=position", "deletes=vectors"}[seed%2] + []string{"", "&snapshot_retention=1ms"}[seed/2%2]
			m := &model{rig: newRig(t, params), random: rand.New(rand.NewPCG(seed, 0))}
			files, trouble := simbucket.New(seed), new(faults)
			m.files, m.wrap = files, func(c catalog.Catalog) catalog.Catalog { return flaky{c, trouble} }
			m.tables = []*modelTable{m.create("items", true), m.create("notes", true), m.create("history", false)}
			for range 40 {
				if m.transact(); m.sink == nil {
					m.sink = m.newSink()
				}
				m.sink.settings.bufferBytes = 200 << m.random.IntN(8)
				trouble.random = rand.New(rand.NewPCG(m.random.Uint64(), 0))
				files.SetFaults(simbucket.Faults{Fail: 0.002, Lose: 0.002, Repeat: 0.01})
				if err := m.try(); consumer.IsPermanent(err) {
					t.Fatal(err)
				}
				trouble.random = nil
				files.SetFaults(simbucket.Faults{})
				m.checkShown()
				switch m.random.IntN(12) {
				case 0:
					m.kill()
				case 1:
					m.cutPower()
				case 2:
					m.rollBack(m.tables[m.random.IntN(len(m.tables))])
				}
			}
			m.kill()
			for m.commit(); len(m.refills)+len(m.report.Reloading) > 0; m.commit() {
				m.transact()
				for _, table := range m.tables {
					m.finishReload(table)
				}
				if m.endTransaction(); m.next() > 1000 {
					t.Fatalf("it does not come to rest: %+v", m.report)
				}
			}
			for _, table := range m.tables {
				m.want(table.Name, table.images()...)
			}
			if len(m.report.Held) > 0 {
				t.Errorf("held: %v", m.report.Held)
			}
		})
	}
}
