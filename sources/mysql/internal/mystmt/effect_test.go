package mystmt

import (
	"strings"
	"testing"
)

func describe(effects []Effect) string {
	names := strings.Fields("none created ensured arrived altered emptied dropped dropped-database rewritten written maybe anywhere")
	var words []string
	for _, e := range effects {
		words = append(words, names[e.Kind]+":"+e.Table.String())
	}
	return strings.Join(words, " ")
}

func TestEffects(t *testing.T) {
	for text, want := range map[string]string{
		"truncate t": "emptied:d.t",
		"/* x */ TRUNCATE -- y\n TABLE # z\n `a``b` . `c.d`":    "emptied:a`b.c.d",
		"/*!40000 TRUNCATE TABLE t */":                          "emptied:d.t",
		"/* 99999 TRUNCATE TABLE t */":                          "",
		"SET STATEMENT max_statement_time = 1 FOR TRUNCATE 1é$": "emptied:d.1é$",
		"DELETE FROM `x`.`m`":                                   "emptied:x.m",
		"DROP TABLE IF EXISTS `a`,`x`.`b` /* generated */":      "dropped:d.a dropped:x.b",
		"DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t":          "",
		"DROP VIEW t":                                      "",
		"drop schema if exists x":                          "dropped-database:x.",
		"CREATE OR REPLACE DATABASE x":                     "dropped-database:x.",
		"DROP INDEX `PRIMARY` ON t":                        "altered:d.t",
		"CREATE TABLE t (a int COMMENT 'select')":          "created:d.t",
		"CREATE TABLE `t` (a int) START TRANSACTION":       "created:d.t",
		"CREATE TABLE IF NOT EXISTS t LIKE u":              "ensured:d.t",
		"CREATE OR REPLACE TABLE t (a int)":                "dropped:d.t created:d.t",
		"CREATE TABLE t (SELECT 1)":                        "arrived:d.t",
		"CREATE TEMPORARY TABLE t (a int)":                 "",
		"CREATE PROCEDURE p() TRUNCATE t":                  "",
		"RENAME TABLE a TO b, c WAIT 1 TO x.a":             "dropped:d.a arrived:d.b dropped:d.c arrived:x.a",
		"RENAME USER a TO b":                               "",
		"ALTER TABLE t RENAME COLUMN a TO b":               "altered:d.t",
		"ALTER TABLE t RENAME TO t":                        "altered:d.t",
		"ALTER TABLE t ADD c int, RENAME AS u":             "altered:d.t dropped:d.t arrived:d.u",
		`ALTER TABLE t COMMENT '\', RENAME u'`:             "altered:d.t",
		"ALTER TABLE t ADD INDEX (a, import)":              "altered:d.t",
		"ALTER TABLE t ALGORITHM = COPY, DROP PARTITION p": "altered:d.t rewritten:d.t",
		"ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u":  "altered:d.t rewritten:d.t rewritten:d.u",
		"ALTER TABLE t CONVERT PARTITION p TO TABLE u":     "altered:d.t rewritten:d.t arrived:d.u",
		"ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4":   "altered:d.t",
		"ALTER TABLE t IMPORT TABLESPACE":                  "altered:d.t rewritten:d.t",
		"ALTER IGNORE TABLE t ADD UNIQUE (a)":              "altered:d.t rewritten:d.t",
		"ANALYZE TABLE t":                                  "",
		"REPLACE INTO x.sums SELECT COUNT(*) FROM t":       "written:x.sums",
		"LOAD DATA INFILE 'table' INTO TABLE `t`":          "written:d.t",
		"UPDATE a JOIN x.b SET t = 1":                      "maybe:d.UPDATE maybe:d.a maybe:d.JOIN maybe:x.b",
		"SELECT `d`.`f`()":                                 "anywhere:.",
	} {
		if got := describe(Effects(text, "d", 0)); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestSQLMode(t *testing.T) {
	const want = `altered:d.t"\ dropped:d.t"\ arrived:d.u`
	if got := describe(Effects(`ALTER TABLE "t""\" COMMENT '\', RENAME u`, "d", ansiQuotes|noBackslashEscapes)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Any text comes to an end, and has no more effects than its length explains.
func FuzzEffects(f *testing.F) {
	for _, text := range []string{"", "ALTER TABLE `", "RENAME TABLE a, /*", "UPDATE (('\\", "DROP TABLE ,,,"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n := len(Effects(text, "d", 0)); n > 2*len(text) {
			t.Errorf("%d effects", n)
		}
	})
}
