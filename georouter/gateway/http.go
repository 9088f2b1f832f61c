package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/rest"
)

// roomWait is how long an HTTP send waits for its share of [maxInFlight].
const roomWait = 5 * time.Second

func (g *Gateway) serveHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	if request, ours := rest.Route(r); ours && request.Operation == rest.OpSend {
		w.Header().Set("Cache-Control", "no-store")
		err = g.sendHTTP(w, r, request.Address)
	} else {
		err = g.passHome(w, r)
	}
	if err != nil {
		g.metrics.httpRefusals.WithLabelValues(string(fault.Of(err))).Inc()
		rest.Refuse(w, r, rest.Status(err), err.Error())
	}
}

func (g *Gateway) sendHTTP(w http.ResponseWriter, r *http.Request, to entity.Address) error {
	token, err := rest.Token(r)
	if err != nil {
		return err
	}
	if err := checkDestination(to); err != nil {
		return err
	}
	by, err := g.verifier.token(r.Context(), to.Path, token)
	if err != nil {
		return err
	}
	s, limit, err := g.join(r.Context(), by, to.Path)
	if err != nil {
		return err
	}
	defer s.Release()

	size := min(rest.BodyLimit(r, int64(limit)), maxInFlight)
	wait, cancel := context.WithTimeout(r.Context(), roomWait)
	defer cancel()
	if g.room.Acquire(wait, size) != nil {
		return fault.Busy.Errorf("the gateway has %d MiB of sends under way already; try again", maxInFlight>>20)
	}
	defer g.room.Release(size)
	messages, err := rest.ReadSend(r, int64(limit))
	if err != nil {
		return err
	}
	outcome, err := s.Send(r.Context(), messages)
	if g.metrics.sends[outcome].Inc(); err == nil {
		w.WriteHeader(http.StatusCreated)
	}
	return forSDK(err)
}
