package primary_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/brokertest"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/primary"
)

func TestAParkedMessageGoesHomeOverTLS(t *testing.T) {
	const homeConfig = "namespace: home\nentities: {queues: [q]}\nlisten: "
	ctx, homeSite, awaySite := bounded(t), newSite(t), newSite(t)
	home := homeSite.start(homeConfig + "0")
	t.Setenv("HOME_BUS", changed(home, func(c *sas.Connection) { c.Plain = false }).ConnectionString())
	const awayConfig = "namespace: away\nsecondary-for:\n- namespace: home\n  connection: ${HOME_BUS}\n  ca: '%s'"
	if got := awaySite.refusal(fmt.Sprintf(awayConfig, "twinbus.yaml")); !strings.HasPrefix(got, "twinbus.yaml:5: secondary-for[0].ca: ") {
		t.Errorf("with a CA file that is none, got %s", got)
	}
	away := awaySite.start(fmt.Sprintf(awayConfig, filepath.Join(homeSite.dir, primary.DefaultData, "ca.pem")))
	check(home.Close())

	paired := must(client.New(home.ConnectionString(), away.ConnectionString(), nil))
	defer paired.Close(ctx)
	check(must(paired.NewSender("q", nil)).SendMessage(ctx, &azservicebus.Message{Body: []byte("parked")}, nil))

	home = homeSite.start(homeConfig + home.Addr())
	got := must(must(brokertest.Client(t, home).NewReceiverForQueue("q", nil)).ReceiveMessages(ctx, 1, nil))
	equal(t, "body", string(got[0].Body), "parked")
}
