package monitor_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/monitor"
)

func Example() {
	dir, err := os.MkdirTemp("", "walrill")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	engine, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		panic(err)
	}
	defer engine.Close()

	mux := http.NewServeMux()
	mux.Handle("/walrill/", http.StripPrefix("/walrill", monitor.NewHandler(engine.Stats, monitor.Options{})))

	response := httptest.NewRecorder()
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/walrill/readyz", nil))
	fmt.Println(response.Code, response.Body)
	// Output: 200 ok
}
