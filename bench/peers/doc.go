// Package peers sets up what a Go program might use in Walrill's place, each
// as a [Feed]: records go in from many goroutines and come out at a callback.
//
// Each peer gets the fastest setup that does the job. Where producers would
// otherwise queue for a lock or a sync, they get group commit in front. None
// compresses, compacts or deletes anything.
package peers
