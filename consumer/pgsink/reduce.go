package pgsink

// An effect is what a group comes to: first remove, then put and patch.
type effect struct {
	remove []line
	put    []line // whole rows
	patch  []line // rows with a keptCell
}

// reduceKeyed leaves at most one removal and one row for each key.
func reduceKeyed(l *layout, ops []op) effect {
	var (
		fates = make([]op, 0, len(ops))
		index = make(map[string]int, len(ops))
		cells [][]byte
		key   line
	)
	fateOf := func(key line) *op {
		i, ok := index[string(key)]
		if !ok {
			i, index[string(key)] = len(fates), len(fates)
			fates = append(fates, op{})
		}
		return &fates[i]
	}
	for _, o := range ops {
		if o.old != nil {
			*fateOf(o.old) = op{old: o.old}
		}
		if o.row == nil {
			continue
		}
		cells = o.row.cells(cells[:0])
		key = appendLine(key[:0], cells, l.key)
		fate := fateOf(key)
		if o.partial && fate.row != nil {
			o.row, o.partial = overlay(l, fate.row, cells)
		}
		fate.row, fate.partial = o.row, o.partial
	}

	var e effect
	for _, fate := range fates {
		if fate.old != nil {
			e.remove = append(e.remove, fate.old)
		}
		if fate.partial {
			e.patch = append(e.patch, fate.row)
		} else if fate.row != nil {
			e.put = append(e.put, fate.row)
		}
	}
	return e
}

// overlay fills the kept cells from the row before.
func overlay(l *layout, before line, cells [][]byte) (row line, partial bool) {
	for i, cell := range before.cells(nil) {
		if string(cells[i]) == keptCell {
			cells[i] = cell
			partial = partial || string(cell) == keptCell
		}
	}
	return appendLine(nil, cells, l.all), partial
}

// reduceKeyless treats the table as a multiset: a removal cancels one equal
// row that the group put earlier, or else is left to the server.
func reduceKeyless(ops []op) effect {
	var e effect
	count := map[string]int{}
	for _, o := range ops {
		if count[string(o.old)] > 0 {
			count[string(o.old)]--
		} else if o.old != nil {
			e.remove = append(e.remove, o.old)
		}
		if o.row != nil {
			count[string(o.row)]++
		}
	}
	for _, o := range ops {
		if count[string(o.row)] > 0 {
			count[string(o.row)]--
			e.put = append(e.put, o.row)
		}
	}
	return e
}
