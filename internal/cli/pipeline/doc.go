// Package pipeline reads the flags, or a config file, into a [Pipeline] of
// sources and consumers, and opens them without reaching a server.
//
// An option is defined once, as a flag: the config file's key is the flag's name
// with underscores. pipeline.go has those of the directory, spec.go a source's,
// consumer.go and wrappers.go a consumer's. configfile.go reads a file's sections,
// and patterns.go holds the patterns in options against the sources' catalogs.
// For a config reload, reread.go reads the file again and vet.go checks what is new.
package pipeline
