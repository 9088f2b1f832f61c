package primary_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/gossip"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func TestDrainNeedsGossip(t *testing.T) {
	connection, _ := sas.ParseConnection(brokertest.Start(t, primary.Config{}).ConnectionString())
	err := control.Client{Connection: connection}.Call(t.Context(), http.MethodPost, primary.DrainPath, primary.Drain{Draining: true}, nil)
	if err == nil || !strings.Contains(err.Error(), "no gossip section") {
		t.Errorf("got %v", err)
	}
}

func TestBadRegion(t *testing.T) {
	keys := []string{gossip.NewKey()}
	pool := &primary.Gossip{Listen: "0", Keys: keys}
	for want, c := range map[string]primary.Config{
		"region: this is for routers":         {Region: &primary.Region{Name: "eu"}},
		"gossip: a broker that gossips needs": {Gossip: pool},
		"region.name: \"EU\" is not a name":   {Gossip: pool, Region: &primary.Region{Name: "EU"}},
		"region.position: position \"north\"": {Gossip: pool, Region: &primary.Region{Name: "eu", Position: "north"}},
		"region.endpoints[0]: want a URL":     {Gossip: pool, Region: &primary.Region{Name: "eu", Endpoints: []string{"Endpoint=sb://eu;SharedAccessKey=secret"}}},
		// Refused before gossip starts, so nothing is sent to that address.
		"region.endpoints: say where clients reach": {Gossip: &primary.Gossip{Listen: "0", Advertise: "192.0.2.1:7946", Keys: keys}, Region: &primary.Region{Name: "eu"}},
	} {
		c.Data = t.TempDir()
		b, err := primary.Start(c)
		if err == nil {
			_ = b.Close()
		}
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
