package sourcetest_test

import "testing"

// It stands apart so that the documentation shows the example's whole file.
func TestExample(t *testing.T) { outboxSuite().Run(t) }
