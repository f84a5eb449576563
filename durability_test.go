package walrill

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/testing/simdisk"
	"github.com/walrill/walrill/sources"
)

// These tests each set up one narrow window that random power cuts seldom hit.

// onEachSeed runs a test on several disks, since a cut may happen to keep all.
func onEachSeed(t *testing.T, test func(disk *simdisk.Disk, dir string)) {
	for seed := range uint64(8) {
		dir := t.TempDir()
		test(simdisk.New(dir, seed), dir)
	}
}

// commitUnsynced has a source commit rows 10 to 20 while no sync can finish.
func commitUnsynced(t *testing.T, e *Engine, mount *simdisk.Mount) (release func()) {
	committed := make(chan func())
	start(t, func(ctx context.Context) error {
		return e.Capture(ctx, "s", sources.Func(func(ctx context.Context, log sources.Log) error {
			err := errors.Join(counting(10, nil)(ctx, log), e.Sync(ctx))
			release := mount.HoldSyncs()
			err = errors.Join(err, counting(20, nil)(ctx, log))
			committed <- release
			return Permanent(err)
		}))
	})
	release = <-committed
	t.Cleanup(release)
	return release
}

func TestASourceIsDeliveredOnlyOnceDurable(t *testing.T) {
	inBothDurabilities(t, func(t *testing.T, opts Options) {
		disk, dir := simulated(t)
		mount := disk.Mount()
		opts.fs = mount
		e, r := open(t, dir, opts), new(recorder)
		consume(t, e, "c", r)
		release := commitUnsynced(t, e, mount)
		late := new(recorder)
		consume(t, e, "late", late)
		eventually(t, "what is durable has come", func() bool { return len(r.keys()) >= 10 && len(late.keys()) >= 10 })
		time.Sleep(50 * time.Millisecond)
		wantRows(t, r.keys(), 0, 10)
		wantRows(t, late.keys(), 0, 10)
		release()
		must(t, e.Wait(bounded(t), "c", Newest))
		wantRows(t, r.keys(), 0, 20)
	})
}

func TestStateCheckpointStopsAtDurable(t *testing.T) {
	onEachSeed(t, func(disk *simdisk.Disk, dir string) {
		mount := disk.Mount()
		e := open(t, dir, Options{fs: mount})
		release := commitUnsynced(t, e, mount)
		e.checkpoint()
		mount.Strike(simdisk.PowerCut)
		release()
		_ = e.Close()
		e = open(t, dir, Options{fs: disk.Mount()})
		must(t, e.Capture(bounded(t), "s", counting(30, nil)))
		wantRows(t, keysOf(replayAll(t, e, 0)), 0, 30)
	})
}

func TestNoSegmentGoesBeforeTheStateCheckpoint(t *testing.T) {
	disk, dir := simulated(t)
	mount := disk.Mount()
	e, ctx := open(t, dir, Options{fs: mount, RetainBytes: -1}), bounded(t)
	must(t, e.Capture(ctx, "s", counting(10, nil)))
	appendRows(t, e, 0, 200)
	must(t, errors.Join(e.SetCursor("c", Newest), e.log.ShelveSealed(ctx), e.keeper.Tidy(ctx)))
	mount.Strike(simdisk.PowerCut)
	_ = e.Close()
	e, r := open(t, dir, Options{fs: disk.Mount()}), new(recorder)
	must(t, errors.Join(e.Capture(ctx, "s", counting(20, nil)), e.Consume(ctx, "c", r, UntilEnd())))
	wantRows(t, r.keys(), 10, 20)
}

func TestWhatAnotherProcessDeliversIsDurable(t *testing.T) {
	onEachSeed(t, func(disk *simdisk.Disk, dir string) {
		mount := disk.Mount()
		e := open(t, dir, Options{fs: mount, Durability: LogOnly})
		appendRows(t, e, 0, 150)
		mount.Strike(simdisk.Kill)
		_ = e.Close()
		mount, r := disk.Mount(), new(recorder)
		must(t, deliverBeside(bounded(t), mount, cdcworker.RoleBackup, dir, "c", r, []ConsumeOption{UntilEnd()}))
		wantRows(t, r.keys(), 0, 150)
		mount.Strike(simdisk.PowerCut)
		wantRows(t, keysOf(replayAll(t, open(t, dir, Options{fs: disk.Mount()}), 0)), 0, 150)
	})
}

func TestRecoveryRewritesWhatAFailedSyncDropped(t *testing.T) {
	onEachSeed(t, func(disk *simdisk.Disk, dir string) {
		mount := disk.Mount()
		e := open(t, dir, Options{fs: mount, Durability: LogOnly})
		release := mount.HoldSyncs()
		appendRows(t, e, 0, 20)
		mount.Plan(simdisk.IOError, "sync", 1)
		release()
		wantErr(t, e.Close(), ErrFailed)
		mount, r := disk.Mount(), new(recorder)
		must(t, deliverBeside(bounded(t), mount, cdcworker.RoleBackup, dir, "c", r, []ConsumeOption{UntilEnd()}))
		wantRows(t, r.keys(), 0, 0) // its own sync would prove nothing
		e = open(t, dir, Options{fs: mount})
		wantRows(t, keysOf(replayAll(t, e, 0)), 0, 20) // from the cache
		mount.Strike(simdisk.PowerCut)
		_ = e.Close()
		wantRows(t, keysOf(replayAll(t, open(t, dir, Options{fs: disk.Mount()}), 0)), 0, 20)
	})
}

func TestADirectoryThatSomebodyElseMadeIsSynced(t *testing.T) {
	onEachSeed(t, func(disk *simdisk.Disk, top string) {
		mount, dir := disk.Mount(), filepath.Join(top, "a", "b")
		must(t, errors.Join(mount.Mkdir(filepath.Dir(dir)), mount.Mkdir(dir)))
		e := open(t, dir, Options{fs: mount})
		appendRows(t, e, 0, 1)
		mount.Strike(simdisk.PowerCut)
		_ = e.Close()
		wantRows(t, keysOf(replayAll(t, open(t, dir, Options{fs: disk.Mount()}), 0)), 0, 1)
	})
}
