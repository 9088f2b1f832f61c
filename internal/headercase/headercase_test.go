package headercase_test

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/twinbus/twinbus/internal/headercase"
)

// FuzzAgreesWithNetHTTP checks that the watcher finds the same requests as
// net/http does, however the bytes are split.
func FuzzAgreesWithNetHTTP(f *testing.F) {
	const next = "GET / HTTP/1.1\r\nlastOne: 1\r\n\r\n"
	f.Add([]byte("POST / HTTP/1.1\nmyName: 1\ncontent-length: 9\n\n\n\nx\ny: \n\n"+next), uint8(0))
	f.Add([]byte("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4;x\r\n0\r\n\n\r\n0\r\nafter: 1\r\n\r\n"+next), uint8(6))
	f.Fuzz(func(t *testing.T, stream []byte, step uint8) {
		var w headercase.Watcher
		for part := range slices.Chunk(stream, int(step)+1) {
			w.See(part)
		}
		for from := bufio.NewReader(bytes.NewReader(stream)); ; {
			r, err := http.ReadRequest(from)
			if err != nil {
				return
			}
			ctx := w.Next(t.Context())
			if ctx == t.Context() {
				t.Fatalf("missed the request %v", r)
			}
			spellings := headercase.Spellings(r.WithContext(ctx))
			for canonical, name := range spellings {
				if r.Header[canonical] == nil && !slices.Contains([]string{"Host", "Transfer-Encoding", "Content-Length", "Trailer"}, canonical) {
					t.Fatalf("%q is not a header of %v", name, r)
				}
			}
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				return
			}
		}
	})
}
