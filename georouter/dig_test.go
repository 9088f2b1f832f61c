package georouter

import (
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// TestDig has a client that shares no code with the router read its answers.
func TestDig(t *testing.T) {
	if _, err := exec.LookPath("dig"); err != nil && os.Getenv("TWINBUS_TEST_DIG") == "" {
		t.Skip("dig is not installed; .ci/run installs it, and sets TWINBUS_TEST_DIG to forbid this skip")
	}
	host, port, _ := net.SplitHostPort(serveWorld(t, "").DNSAddr())
	for arguments, want := range map[string]string{
		"devices.bus.example.com":                          `flags: qr aa;.*\ndevices.bus.example.com. 5 IN A 192.0.2.3\n`,
		"devices.bus.example.com +tcp +noedns":             `IN A 192.0.2.3\n.*\(TCP\)`,
		"devices.bus.example.com AAAA +subnet=10.1.1.0/24": `CLIENT-SUBNET: 10.1.1.0/24/15\n.* IN AAAA 2001:db8::1\n`,
		"devices.bus.example.com +subnet=0":                `CLIENT-SUBNET: 0.0.0.0/0/0\n.* IN A 192.0.2.3\n`,
		"devices.bus.example.com +subnet=10.2.0.0/16":      `IN CNAME asia.example.net.\n`,
		"_amqps._tcp.orders.bus.example.com SRV":           `IN SRV 1 1 5671 eu-west.orders.bus.example.com.\n.*\neu-west.orders.bus.example.com. 5 IN A 192.0.2.11\n`,
		"bus.example.com NS":                               `IN NS ns1.bus.example.com.\n`,
		"bus.example.com SOA":                              `ANSWER SECTION:\nbus.example.com. 5 IN SOA `,
		"devices.bus.example.com MX":                       `NOERROR.*ANSWER: 0, AUTHORITY: 1,.* IN SOA `,
		"other.bus.example.com":                            `NXDOMAIN.* IN SOA `,
	} {
		output, err := exec.CommandContext(t.Context(), "dig", strings.Fields("-r @"+host+" -p "+port+" +norecurse "+arguments)...).CombinedOutput()
		text := regexp.MustCompile(`[ \t]+`).ReplaceAllString(string(output), " ")
		if err != nil || !regexp.MustCompile("(?s)"+want).MatchString(text) || strings.Contains(strings.ToLower(text), "warning") {
			t.Errorf("dig %s: %v; want %s in:\n%s", arguments, err, want, text)
		}
	}
}
