package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
)

const tokenScope = "https://servicebus.azure.net//.default"

// Options tune a [Client]. Every field is optional.
type Options struct {
	// Credential supplies tokens for both regions in place of keys. [New] then
	// takes host names, or connection strings with no key.
	Credential azcore.TokenCredential
	// TLSConfig is for both regions. The default trusts the system's roots.
	TLSConfig *tls.Config

	// WebSocketPort is where to seek AMQP over WebSocket when a region's AMQP port
	// is blocked. The default is that same port, and 443 too if that is 5671.
	WebSocketPort int
	// WebSocketOnly never tries plain AMQP, as where all must go through a proxy.
	WebSocketOnly bool

	// Namespace is the primary's name, under which the secondary keeps its
	// transfer queues. It is needed only if neither broker can tell it.
	Namespace string
	// TransferQueues is their number on a secondary that cannot tell it; 10.
	TransferQueues int

	// OnStateChange is called for each [Event], in order, on a goroutine of the
	// client's. It must not call [Client.Close].
	OnStateChange func(Event)
	// Logger gets a line for each Event.
	Logger *slog.Logger
	// Registerer gets the client's metrics until it closes.
	Registerer prometheus.Registerer

	// Window bounds the bytes of unanswered sends to one entity; 16 MiB. A send
	// counts as 1 KiB at least, and waits while there is no room for it.
	Window int
	// SendTimeout fails a send that no region has taken by then; 1 min.
	SendTimeout time.Duration
	// LateAfter is the least silence after which a send is parked; 250 ms. The
	// limit rises by itself for a primary that is usually slower.
	LateAfter time.Duration
	// Patience stands in for LateAfter when a broker keeps no stamps, and
	// applies to a refused connection too; 3 s.
	Patience time.Duration
	// HoldDown is how long the primary must stay well before sends go back to
	// it; 2 s. It doubles with each flap, up to 32 times that.
	HoldDown time.Duration
	// BypassAfter is how long parked messages may fail to get home, while the
	// primary is well, before sends without a session overtake them; 30 s, or a
	// third of that with the secondary down.
	BypassAfter time.Duration
	// CanaryEvery is the time between tests of the standby path; 30 s. A test
	// fails after a third of it. Negative turns the canary off.
	CanaryEvery time.Duration

	// Spool, if set, keeps sends on this machine while no region takes them.
	// SendTimeout then does not apply.
	Spool *Spool
	// LookupEvery is the time between questions to the routers; 10 s.
	LookupEvery time.Duration

	linger time.Duration // tests shorten it
}

func (o *Options) checked() (Options, error) {
	options := *cmp.Or(o, &Options{})
	for name, value := range map[string]int64{
		"TransferQueues": int64(options.TransferQueues), "Window": int64(options.Window),
		"SendTimeout": int64(options.SendTimeout), "LateAfter": int64(options.LateAfter), "Patience": int64(options.Patience),
		"HoldDown": int64(options.HoldDown), "BypassAfter": int64(options.BypassAfter), "LookupEvery": int64(options.LookupEvery),
	} {
		if value < 0 {
			return Options{}, fmt.Errorf("the option %s is negative; leave it zero for the default", name)
		}
	}
	if options.WebSocketPort < 0 || options.WebSocketPort > math.MaxUint16 {
		return Options{}, fmt.Errorf("the option WebSocketPort is %d, which is no port", options.WebSocketPort)
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	return options, nil
}

func (o *Options) paired() paired.Config {
	return paired.Config{
		Namespace: o.Namespace, TransferQueues: o.TransferQueues, Window: o.Window, Linger: o.linger,
		Failover: failover.Config{
			SendTimeout: o.SendTimeout, MinLate: o.LateAfter, Patience: o.Patience,
			HoldDown: o.HoldDown, BypassAfter: o.BypassAfter, CanaryEvery: o.CanaryEvery,
		},
	}
}

func (o *Options) fallback() *remote.Fallback {
	return remote.NewFallback(o.WebSocketPort, o.WebSocketOnly)
}

func (o *Options) remote(text string) (config remote.Config, err error) {
	config = remote.Config{TLS: o.TLSConfig}
	if credential := o.Credential; credential != nil {
		if !strings.Contains(text, "=") {
			text = "Endpoint=sb://" + text
		}
		text += ";SharedAccessSignature=unused" // the parser insists on a credential
		config.Tokens = func(ctx context.Context, _ string) (remote.Token, error) {
			token, err := credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{tokenScope}})
			return remote.Token{Text: sas.Secret(token.Token), Expires: token.ExpiresOn}, err
		}
	}
	config.Connection, err = sas.ParseConnection(text)
	return config, err
}
