package main

import "github.com/walrill/walrill/bench/harness"

// suites lists every suite, in the order of the report.
func suites() []harness.Suite {
	return []harness.Suite{
		engineSuite(),
		modesSuite(),
		archiveSuite(),
		couchSuite(),
		postgresSuite(),
		replicaSuite(),
		verticaSuite(),
		mysqlSuite(),
		sqliteSuite(),
		mysqlSinkSuite(),
		debeziumSuite(),
		catalogSuite(),
		monitoringSuite(),
		formatSuite(),
		storageSuite(),
		brokersSuite(),
		parquetSuite(),
		icebergSuite(),
	}
}
