// Package wrap puts a step in front of any consumer: [Filter], [RenameTables],
// [DropColumns], [MaskColumns], [HashColumns], [AddFields] and [Parallel].
//
// The outermost wrapper sees an event first. Each forwards Resume and notices,
// and all but Parallel forward Flush and keep the inner consumer's guarantee.
// None closes it.
package wrap
