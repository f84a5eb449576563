package main

func Example() {
	main()
	// Output:
	// started
	// insert lines {"offset":0,"text":"GET /"}
	// insert lines {"offset":6,"text":"GET /tea"}
	// started
	// insert lines {"offset":15,"text":"POST /orders"}
}
