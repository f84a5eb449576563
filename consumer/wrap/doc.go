// Package wrap puts a step in front of any consumer: [Filter], [Rename],
// [Drop], [Mask], [Hash], [Stamp] and [Parallel].
//
//	c := wrap.Filter(wrap.Drop(sink, "users.password"), wrap.Selection{Tables: tables}.Match)
//
// The outermost wrapper sees an event first. Each forwards Resume and notices,
// and all but Parallel forward Flush and keep the inner consumer's guarantee.
// None closes it.
//
// A wrapper that was set up wrongly fails permanently at its first
// call, and lets nothing through.
package wrap
