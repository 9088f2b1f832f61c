package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/twinbus/twinbus/internal/amqp"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/failover"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/identity"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/remote"
	"github.com/twinbus/twinbus/internal/sas"
	"github.com/twinbus/twinbus/internal/stream"
)

const (
	// hedgeAfter is how long one region has a question to itself.
	hedgeAfter = 25 * time.Millisecond
	// secondOpinion is how long a refusal waits for the other region's answer.
	secondOpinion = 2 * time.Second
	// maxVerifying bounds the connections that exist only to ask about a credential.
	maxVerifying = 512

	// An acceptance is remembered, so that an HTTP send costs no connection. It
	// gives no right: brokers judge every send by the credential as it is then.
	rememberFor   = 5 * time.Minute
	maxRemembered = 1 << 16
)

// grant is a token that a broker has accepted for one path.
type grant struct {
	path    string // folded
	token   sas.Secret
	expires time.Time
	// credential is zero if the broker names none in this namespace, as hosted Service Bus does not.
	credential stream.Credential
}

func (g *grant) live() bool { return time.Now().Before(g.expires) }

// verifier asks the regions about credentials, each on a connection of its own.
type verifier struct {
	gateway *Gateway
	slots   chan struct{}
	asking  sync.WaitGroup

	mu         sync.Mutex
	closed     bool
	remembered map[question]verdict
}

// question has its parts hashed apart, so that no text can move from one to the other.
type question struct{ token, path [sha256.Size]byte }

type verdict struct {
	credential stream.Credential
	until      time.Time
}

func newVerifier(g *Gateway) *verifier {
	return &verifier{gateway: g, slots: make(chan struct{}, maxVerifying), remembered: map[question]verdict{}}
}

// token returns a grant once either region accepts the token for path.
func (v *verifier) token(ctx context.Context, path string, token sas.Secret) (*grant, error) {
	expires, err := expiryOf(token)
	if err != nil {
		return nil, fault.Unauthorized.Errorf("Unauthorized access. %v", err)
	}
	g := &grant{path: entity.Fold(path), token: token, expires: expires}
	key := question{sha256.Sum256([]byte(token)), sha256.Sum256([]byte(g.path))}
	known, ok := v.recall(key)
	if !ok || !g.live() {
		known.credential, err = v.either(ctx, func(ctx context.Context, side failover.Side) (stream.Credential, error) {
			return v.put(ctx, side, path, g)
		})
		if err != nil {
			return nil, err
		}
		v.remember(key, known.credential)
	}
	g.credential = known.credential
	return g, nil
}

// key returns nil once either region lets the key sign in.
func (v *verifier) key(ctx context.Context, credentials amqp.Credentials) error {
	_, err := v.either(ctx, func(ctx context.Context, side failover.Side) (stream.Credential, error) {
		_, err := v.gateway.regions.greet(ctx, side, credentials)
		if refusal, ok := errors.AsType[*amqp.Error](err); ok {
			err = fromHome(refusal)
		}
		return stream.Credential{}, err
	})
	return err
}

// expiryOf believes the token, which counts for nothing until a broker accepts it.
func expiryOf(token sas.Secret) (time.Time, error) {
	if !identity.IsJWT(token) {
		parsed, err := sas.ParseToken(token)
		return parsed.Expires, err
	}
	parsed, err := identity.Peek(token)
	if err != nil {
		return time.Time{}, err
	}
	return parsed.Expires, nil
}

func (v *verifier) put(ctx context.Context, side failover.Side, path string, g *grant) (stream.Credential, error) {
	at, err := v.gateway.regions.locate(ctx, side)
	if err != nil {
		return stream.Credential{}, err
	}
	at.Tokens = func(context.Context, string) (remote.Token, error) {
		return remote.Token{Text: g.token, Expires: g.expires}, nil
	}
	conn, err := remote.Dial(ctx, at)
	if err != nil {
		return stream.Credential{}, err
	}
	v.asking.Go(func() { // the calling task keeps close waiting
		<-ctx.Done()
		conn.Close()
	})
	facts, err := conn.Authorize(ctx, path)
	namespace := v.gateway.config.Namespace
	if wrong := facts.Expect(namespace); side == failover.Primary && wrong != nil {
		v.gateway.config.Logger.Error("the primary serves another namespace; correct the config", "want", namespace, "have", facts.Namespace)
		return stream.Credential{}, wrong
	}
	// What a token proves in the secondary's own namespace names no stream: there a
	// path is another entity, and only some of a key's tokens may park.
	return facts.Credentials[strings.ToLower(namespace)], err
}

type answer struct {
	side       failover.Side
	credential stream.Credential
	err        error
}

// either returns the first acceptance. Failing one, it returns the primary's
// verdict before the secondary's.
func (v *verifier) either(ctx context.Context, ask func(context.Context, failover.Side) (stream.Credential, error)) (stream.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*paired.SetupTimeout)
	defer cancel()
	select {
	case v.slots <- struct{}{}:
		defer func() { <-v.slots }()
	case <-ctx.Done():
		return stream.Credential{}, fault.Busy.Errorf("the gateway is checking %d credentials already; try again", maxVerifying)
	}
	answers, sides := make(chan answer, 2), v.gateway.regions.soonest()
	v.start(ctx, sides[0], ask, answers)
	hedge := sync.OnceFunc(func() { v.start(ctx, sides[1], ask, answers) })
	defer time.AfterFunc(hedgeAfter, hedge).Stop()

	var errs [2]error
	for range sides {
		a := <-answers
		if errs[a.side] = a.err; a.err == nil {
			return a.credential, nil
		}
		if a.side == failover.Primary && errors.Is(a.err, fault.NotFound) {
			return a.credential, a.err // about the entity, which a secondary judges only at the attach
		}
		if hedge(); stream.IsVerdict(a.err) {
			defer time.AfterFunc(secondOpinion, cancel).Stop()
		}
	}
	for _, err := range errs {
		if stream.IsVerdict(err) {
			return stream.Credential{}, forSDK(err)
		}
	}
	return stream.Credential{}, fault.Busy.Errorf("no region can check the credential (primary: %v; secondary: %v)", errs[0], errs[1])
}

func (v *verifier) start(ctx context.Context, side failover.Side, ask func(context.Context, failover.Side) (stream.Credential, error), answers chan<- answer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.closed {
		answers <- answer{side: side, err: paired.ErrClosed}
		return
	}
	v.asking.Go(func() {
		credential, err := ask(ctx, side)
		answers <- answer{side, credential, err}
	})
}

func (v *verifier) recall(key question) (verdict, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	known := v.remembered[key]
	return known, time.Now().Before(known.until)
}

func (v *verifier) remember(key question, credential stream.Credential) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for other := range v.remembered {
		if len(v.remembered) < maxRemembered {
			break
		}
		delete(v.remembered, other)
	}
	v.remembered[key] = verdict{credential, time.Now().Add(rememberFor)}
}

func (v *verifier) close() {
	v.mu.Lock()
	v.closed = true
	v.mu.Unlock()
	v.asking.Wait()
}
