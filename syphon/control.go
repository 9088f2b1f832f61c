package syphon

import (
	"context"
	"net/http"

	"github.com/twinbus/twinbus/internal/control"
	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/sas"
)

// ControlPath is the start of every path that [Handler] serves. GET on it gives
// a list of [Status], as does a POST to /pause, /resume or /limit beneath it. A
// POST to /redrive gives a list of [Redriven].
const ControlPath = "/$syphon"

// Request is the JSON body of a call to [Handler].
type Request struct {
	// Namespace, if set, picks one of the syphons.
	Namespace string `json:"namespace,omitempty"`
	// Rate is for /limit.
	Rate int `json:"rate,omitempty"`
	RedriveOptions
}

// Handler lets an operator watch and steer syphons. guard returns nil for a
// token that may do so.
func Handler(guard func(token sas.Secret) error, syphons ...*Syphon) http.Handler {
	mux := http.NewServeMux()
	steer := func(pattern string, action func(context.Context, *Syphon, Request) error) {
		mux.Handle(pattern, forEach(guard, syphons, func(ctx context.Context, s *Syphon, r Request) (Status, error) {
			err := action(ctx, s, r)
			return s.Status(), err
		}))
	}
	steer("GET "+ControlPath, func(context.Context, *Syphon, Request) error { return nil })
	steer("POST "+ControlPath+"/pause", func(ctx context.Context, s *Syphon, _ Request) error {
		s.logger.Warn("paused by an operator")
		return s.Pause(ctx)
	})
	steer("POST "+ControlPath+"/resume", func(_ context.Context, s *Syphon, _ Request) error {
		s.logger.Info("resumed by an operator")
		s.Resume()
		return nil
	})
	steer("POST "+ControlPath+"/limit", func(_ context.Context, s *Syphon, r Request) error {
		if r.Rate < 0 {
			return fault.BadArgument.Errorf("the rate must be 0, for no limit, or more; not %d", r.Rate)
		}
		s.logger.Info("rate set by an operator", "rate", r.Rate)
		s.SetRate(r.Rate)
		return nil
	})
	mux.Handle("POST "+ControlPath+"/redrive", forEach(guard, syphons, func(ctx context.Context, s *Syphon, r Request) (Redriven, error) {
		s.logger.Info("redrive begun by an operator", "destination", r.Destination, "trust_revoked", r.TrustRevoked)
		return s.Redrive(ctx, r.RedriveOptions)
	}))
	return mux
}

func forEach[Out any](guard control.Guard, syphons []*Syphon, operation func(context.Context, *Syphon, Request) (Out, error)) http.Handler {
	return control.Handle(guard, func(ctx context.Context, r Request) (results []Out, err error) {
		for _, s := range syphons {
			if r.Namespace != "" && entity.Fold(r.Namespace) != entity.Fold(s.config.Namespace) {
				continue
			}
			result, err := operation(ctx, s, r)
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
		switch {
		case len(syphons) == 0:
			return nil, fault.NotFound.Errorf("no syphon runs in this broker")
		case results == nil:
			return nil, fault.NotFound.Errorf("no syphon runs here for namespace %q", r.Namespace)
		}
		return results, nil
	})
}
