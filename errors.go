package walrill

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/capture"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// Bad input. Nothing was written. Match these and the others with errors.Is.
var (
	// ErrInvalidName reports a consumer's or a source's name that is not 1 to 100
	// of A-Z, a-z, 0-9, dot, dash and underscore, or starts with a dot or a dash.
	ErrInvalidName = datadir.ErrInvalidName
	// ErrInvalidChange reports a change with an unknown Op, or a source's state
	// key or notice that the log cannot take.
	ErrInvalidChange = event.ErrInvalidChange
	// ErrInvalidOption reports an option whose value makes no sense.
	ErrInvalidOption = cdcworker.ErrInvalidOption
	// ErrTooLarge reports an append over 256 MiB, or too large for MaxDiskBytes.
	ErrTooLarge = event.ErrTooLarge
	// ErrBadPosition reports a position past the end of the log.
	ErrBadPosition = cursor.ErrBadPosition
	// ErrUnknownConsumer reports a name that has no cursor.
	ErrUnknownConsumer = metastore.ErrUnknownConsumer
	// ErrUnknownSource reports a name that no Capture has used, or that was removed.
	ErrUnknownSource = capture.ErrUnknownSource
	// ErrSnapshotRefused reports a snapshot request that the source cannot carry out.
	ErrSnapshotRefused = capture.ErrSnapshotRefused
	// ErrNotLog reports a directory that holds something else.
	ErrNotLog = wal.ErrNotLog
	// ErrNewerFormat reports a file from a later release.
	ErrNewerFormat = format.ErrNewer
)

// Conditions of the log.
var (
	// ErrClosed reports an engine that is closed or shutting down.
	ErrClosed = wal.ErrClosed
	// ErrLocked reports a directory that has another writer.
	ErrLocked = wal.ErrLocked
	// ErrBusy reports a consumer or a source that is already running.
	ErrBusy = metastore.ErrBusy
	// ErrFull reports that MaxDiskBytes or the disk leaves no room. It may pass.
	ErrFull = wal.ErrFull
	// ErrTrimmed reports a position whose changes have been deleted.
	ErrTrimmed = wal.ErrTrimmed
	// ErrRefillPending reports a call with Until that had to ask for a refill, since
	// the log's beginning is deleted or the wrappers have changed. Call it again
	// after WaitSource.
	ErrRefillPending = cdcworker.ErrRefillPending
	// ErrBadCursor reports a stored cursor from another log, or from a history
	// that a restored directory does not have.
	ErrBadCursor = event.ErrBadCursor
	// ErrGap reports that a repair gave up changes which were not yet seen.
	ErrGap = consumer.ErrGap
	// ErrCorrupt reports damage to something that had been made durable.
	ErrCorrupt = format.ErrCorrupt
	// ErrFailed reports that an I/O failure has stopped the log. Close it, fix
	// the disk and open it again.
	ErrFailed = wal.ErrFailed
	// ErrUnknownOutcome reports an append that met that failure, and may or may
	// not be in the log.
	ErrUnknownOutcome = wal.ErrUnknownOutcome
)

// interrupted says why a blocking call under ctx returned err: ErrClosed in
// place of the cancellation that Close caused, and with the failure that the
// call was retrying.
func interrupted(ctx context.Context, err, retrying error) error {
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return err
	}
	if d, deposed := errors.AsType[deposal](context.Cause(ctx)); deposed {
		return d.error
	}
	if errors.Is(context.Cause(ctx), ErrClosed) {
		if err == ctx.Err() { //nolint:errorlint // anything around it is worth keeping
			err = ErrClosed
		} else {
			err = fmt.Errorf("%w: %w", ErrClosed, err)
		}
	}
	if retrying != nil {
		return fmt.Errorf("%w, while retrying: %w", err, retrying)
	}
	return err
}

// of names the consumer or source that err is about. The end of a context is
// left as it is, for callers that compare it.
func of(ctx context.Context, kind, name string, err error) error {
	if err == nil || ctx.Err() != nil || errors.Is(err, ErrBusy) {
		return err
	}
	return fmt.Errorf("%s %q: %w", kind, name, err)
}
