package main

import (
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql"
)

func init() {
	sourceKinds = append(sourceKinds, sourceKind{
		schemes: []string{"mysql", "mariadb"},
		example: "mysql://user:password@host:3306/database (MariaDB too)",
		open: func(url string) (sources.Source, error) {
			config := mysql.Config{URL: url}
			return mysql.New(config), config.Validate()
		},
	})
}
