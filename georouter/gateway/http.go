package gateway

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/paired"
	"github.com/twinbus/twinbus/internal/rest"
)

const (
	// maxUploading bounds the bodies that are being read. It is apart from
	// [maxInFlight], so that slow uploads hold up only other large ones.
	maxUploading = 256 << 20
	// smallUpload costs less than a request's headers may, so it is not counted.
	smallUpload = 64 << 10
	// roomWait is how long an HTTP send waits for its share of either bound.
	roomWait = 5 * time.Second
)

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

	if size := min(rest.BodyLimit(r, int64(limit)), maxUploading); size > smallUpload {
		if err := reserve(r.Context(), g.uploads, size); err != nil {
			return err
		}
		defer g.uploads.Release(size)
	}
	messages, err := rest.ReadSend(r, int64(limit))
	if err != nil {
		return err
	}
	weight := paired.Weight(messages, maxInFlight)
	if err := reserve(r.Context(), g.room, weight); err != nil {
		return err
	}
	defer g.room.Release(weight)
	outcome, err := s.Send(r.Context(), messages)
	if g.metrics.sends[outcome].Inc(); err == nil {
		w.WriteHeader(http.StatusCreated)
	}
	return forSDK(err)
}

func reserve(ctx context.Context, room *semaphore.Weighted, size int64) error {
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	if room.Acquire(ctx, size) != nil {
		return fault.Busy.Errorf("the gateway has had no room for %d more bytes of sends for %v; try again", size, roomWait)
	}
	return nil
}
