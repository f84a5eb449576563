package main

func Example() {
	main()
	// Output:
	// started
	// receipt for order 1: kettle, 2450 cents
	// receipt for order 2: teapot, 1800 cents
	// started
	// receipt for order 3: tea, 420 cents
}
