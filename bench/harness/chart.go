package harness

import (
	"cmp"
	"image/color"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// writeChart draws a case as bars, the best at the top, in dir/SUITE-CASE.svg.
func writeChart(dir, suite string, c caseResult) error {
	bars := slices.DeleteFunc(slices.Clone(c.results), func(r result) bool { return r.Problem != "" })
	if len(bars) == 0 {
		return nil
	}
	slices.SortFunc(bars, func(a, b result) int { return cmp.Compare(a.Figure, b.Figure) })
	p := plot.New()
	p.Title.Text = c.title()
	if c.Unit.LessIsBetter {
		slices.Reverse(bars)
		p.Title.Text += " (less is better)"
	}

	var names []string
	var figures plotter.XYLabels
	for i, r := range bars {
		bar, err := plotter.NewBarChart(plotter.Values{r.Figure}, 16)
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width = true, float64(i), 0
		bar.Color = color.Gray{Y: 0xb4}
		if r.Name == Ours {
			bar.Color = color.RGBA{R: 0x0b, G: 0x72, B: 0x85, A: 0xff}
		}
		p.Add(bar)
		names = append(names, r.Name)
		figures.XYs = append(figures.XYs, plotter.XY{X: r.Figure, Y: float64(i)})
		figures.Labels = append(figures.Labels, r.text(c.Unit))
	}
	labels, err := plotter.NewLabels(figures)
	if err != nil {
		return err
	}
	labels.Offset.X = 4
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	p.X.Max *= 1.05
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
		labels.TextStyle[i].Font.Variant = "Sans"
	}
	p.Title.TextStyle.Font.Variant, p.Y.Tick.Label.Font.Variant = "Sans", "Sans"
	p.Title.Padding = 8

	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	return p.Save(480, vg.Length(30+22*len(bars)), filepath.Join(dir, suite+"-"+c.Name+".svg"))
}
