package gateway_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/georouter/gateway"
)

func TestConfig(t *testing.T) {
	const regions = "namespace: shop-eu\nprimary: amqp://127.0.0.1:5672\nsecondary: amqps://us.example.com\n"
	for _, tc := range []struct{ name, text, want string }{
		{"the least", regions, ""},
		{"routers", "namespace: shop-eu\nrouters: [https://router.example.com]\n", ""},
		{"no namespace", "primary: amqp://127.0.0.1\n", "namespace"},
		{"one region", "namespace: shop-eu\nprimary: amqp://127.0.0.1\n", "needs both primary and secondary"},
		{"both ways", regions + "routers: [https://router.example.com]\n", ":4: routers"},
		{"the same twice", "namespace: a\nprimary: amqp://localhost\nsecondary: amqp://localhost:5672\n", "the primary's address"},
		{"a key", strings.Replace(regions, "amqp://127.0.0.1:5672", "Endpoint=sb://eu;SharedAccessKey=hidden", 1), "want a URL"},
		{"plain to afar", strings.Replace(regions, "amqps", "amqp", 1), "without TLS"},
		{"plain from afar", regions + "listen: [0.0.0.0:5673]\n", "needs TLS"},
		{"plain by name", regions + "listen: [0.0.0.0:5673]\nallow-plaintext: true\n", ""},
		{"a bad preference", regions + "prefer: closest\n", `"closest" is not`},
		{"an unknown key", regions + "keys: []\n", "keys"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "gateway.yaml")
			if err := os.WriteFile(path, []byte(tc.text), 0o600); err != nil {
				t.Fatal(err)
			}
			_, err := gateway.LoadConfig(path)
			if text := fmt.Sprint(err); (err == nil) != (tc.want == "") || !strings.Contains(text, tc.want) || strings.Contains(text, "hidden") {
				t.Errorf("got %v, want %q", err, tc.want)
			}
		})
	}
}
