package main

func Example() {
	main()
	// Output:
	// tea costs 420
	// tea costs 450
	// tea costs 399
}
