package chaos

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/twinbus/twinbus/chaos/internal/process"
	"github.com/twinbus/twinbus/chaos/ledger"
	"github.com/twinbus/twinbus/client"
	"github.com/twinbus/twinbus/internal/config"
)

const (
	maxGateways = 16
	scrapeEvery = 200 * time.Millisecond
)

// Gateway makes each sender the stock SDK, with its retries off, beside a
// gateway process of its own.
type Gateway struct {
	// Joins are the times at which the last senders first connect, one for each.
	// The others connect before the load begins.
	Joins []time.Duration `yaml:"joins"`
}

func (s *Scenario) checkGateway() error {
	switch {
	case s.Gateway == nil:
		return nil
	case !s.keepsStamps() || s.Routing != nil:
		return config.At("gateway", errors.New("needs two fixed regions that keep stamps"))
	case len(s.Gateway.Joins) >= s.Load.Senders:
		return config.At("gateway.joins", errors.New("must leave a sender that is there from the start"))
	}
	err := within("load.senders", s.Load.Senders, 1, maxGateways)
	for i, at := range s.Gateway.Joins {
		err = cmp.Or(err, within(config.Item("gateway.joins", i), at, time.Millisecond, s.length()))
	}
	return err
}

// joinsAt is when a sender first sends.
func (s *Scenario) joinsAt(sender int) time.Duration {
	if s.Gateway != nil {
		if i := sender - (s.Load.Senders - len(s.Gateway.Joins)); i >= 0 {
			return s.Gateway.Joins[i]
		}
	}
	return 0
}

// sidecar is how to reach one gateway.
type sidecar struct{ connection, ops string }

func (r *regions) startGateways(ctx context.Context) error {
	for i := 0; r.scenario.Gateway != nil && i < r.scenario.Load.Senders; i++ {
		c := r.brokers[targetPrimary]
		var err error
		if c.Host, err = process.FreeAddress(); err != nil {
			return err
		}
		config := settings{"namespace": localNamespace, "listen": c.Host}
		for _, region := range []string{targetPrimary, targetSecondary} {
			config[region] = "amqp://" + r.connection(fromSenders, region).Host
		}
		if err := r.launch(ctx, "gateway-"+strconv.Itoa(i+1), "gateway", config); err != nil {
			return err
		}
		r.sidecars = append(r.sidecars, sidecar{c.Reveal(), fmt.Sprint(config["ops"])})
	}
	return nil
}

// stockSender is one application that knows nothing of failover.
type stockSender struct {
	*azservicebus.Sender
	client *azservicebus.Client
	ops    string
}

// openStockSenders connects nothing, as the SDK does that on first use.
func (d *drill) openStockSenders() error {
	a := d.stage.access()
	for _, at := range a.sidecars {
		c, err := azservicebus.NewClientFromConnectionString(at.connection, &azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}})
		if err != nil {
			return err
		}
		s, err := c.NewSender(a.queue, nil)
		if d.stock = append(d.stock, stockSender{s, c, at.ops}); err != nil {
			return err
		}
	}
	return nil
}

// awaitGateways connects the senders that are there from the start, and waits
// until each one's gateway has proved the standby path.
func (d *drill) awaitGateways(ctx context.Context) error {
	for i, s := range d.stock {
		if d.scenario.joinsAt(i) > 0 {
			continue
		}
		var err error
		if !d.await(ctx, d.scenario.Patience, func() bool {
			var metrics map[string]int
			if _, err = s.NewMessageBatch(ctx, nil); err == nil {
				metrics, err = s.scrape(ctx)
			}
			return metrics[`events_total{kind="standby_healthy"}`] > 0 && metrics[`streams{route="direct"}`] > 0
		}) {
			return fmt.Errorf("the standby path did not work even before any fault, so none was begun: %w", cmp.Or(context.Cause(ctx), err, client.ErrStalled))
		}
	}
	return nil
}

// watchGateways tells the journal of each failover and return, until ctx ends.
func (d *drill) watchGateways(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	for i, s := range d.stock {
		watching.Go(func() {
			var over, back int
			for sleep(ctx, scrapeEvery) {
				metrics, _ := s.scrape(ctx) // the stage reports a gateway that has died
				for more := true; more; {
					switch {
					case back < over && back < metrics[`events_total{kind="failed_back"}`]:
						back++
						d.journal.senderChanged(d.now(), i, client.Event{Kind: client.FailedBack})
					case over < metrics[`events_total{kind="failed_over"}`]:
						over++
						d.journal.senderChanged(d.now(), i, client.Event{Kind: client.FailedOver})
					default:
						more = false
					}
				}
			}
		})
	}
}

// scrape returns the gateway's own metrics, by their names without its prefix.
func (s stockSender) scrape(ctx context.Context) (map[string]int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.ops+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	metrics, lines := map[string]int{}, bufio.NewScanner(response.Body)
	for lines.Scan() {
		if line, ours := strings.CutPrefix(lines.Text(), "twinbus_gateway_"); ours {
			name, value, _ := strings.Cut(line, " ")
			metrics[name], _ = strconv.Atoi(value)
		}
	}
	return metrics, lines.Err()
}

// transmitStock leaves every failure in doubt, as the SDK cannot say which are.
func (d *drill) transmitStock(ctx context.Context, lane ledger.Lane, send ledger.Send) error {
	if err := transmitBy(ctx, d.stock[lane.Sender].Sender, d.scenario, lane, send); err != nil {
		return fmt.Errorf("%w: %w", client.ErrOutcomeUnknown, err)
	}
	return nil
}
