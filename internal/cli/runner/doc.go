// Package runner runs a pipeline: host.go in the process that writes the log,
// beside.go in any other. Each source and consumer is a job (job.go), whose failure
// ends no other. One goroutine starts and replaces them all (supervisor.go), also
// for a config reload (reload.go). watch.go gives up on one that stalls, and
// listen.go serves --listen. once.go has --once wait for refills, and fail if a
// destination lacks anything. With an archive, open.go and standby.go have a host
// wait for it, and remote.go is a follower that has no directory.
package runner
