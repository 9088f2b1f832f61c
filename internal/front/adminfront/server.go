// Package adminfront serves Service Bus's ATOM admin API, through which the
// SDKs' administration clients manage entities, rules and keys. It translates
// and checks the caller's token; the namespace makes every other decision.
package adminfront

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/namespace"
)

type server struct {
	namespace *namespace.Namespace
	// operator does the work once a request is authorized. The SDKs sign each
	// URL by itself, so a token for a rule does not cover its subscription.
	operator *namespace.Caller
	logger   *slog.Logger

	// keyChanges makes reading the namespace's keys and changing one a single step.
	keyChanges sync.Mutex
}

// New returns the handler of a namespace's admin API.
func New(ns *namespace.Namespace, logger *slog.Logger) http.Handler {
	return &server{namespace: ns, operator: ns.Operator(), logger: logger}
}

// call is one request, with its response.
type call struct {
	*server
	resource
	w http.ResponseWriter
	r *http.Request
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store") // responses hold keys
	w.Header().Set("X-Content-Type-Options", "nosniff")
	c := &call{server: s, w: w, r: r}
	switch err := c.serve(); {
	case err == nil:
	case errors.Is(err, context.Canceled):
		c.refuse(http.StatusServiceUnavailable, "the request was cancelled, and may or may not have taken effect")
	default:
		condition := fault.Of(err)
		if condition == fault.Internal {
			s.logger.Error("admin request failed", "method", r.Method, "path", c.path, "error", err)
		}
		c.refuse(condition.Status(), err.Error())
	}
}

func (c *call) serve() (err error) {
	if c.resource, err = parseResource(c.r.URL.Path); err != nil {
		return err
	}
	operations := routes[c.kind]
	op, allowed := operations[c.r.Method]
	if !allowed {
		methods := strings.Join(slices.Sorted(maps.Keys(operations)), ", ")
		c.w.Header().Set("Allow", methods)
		c.refuse(http.StatusMethodNotAllowed, "this path takes only "+methods)
		return nil
	}
	if err := c.authorize(); err != nil {
		if c.isMissingEntity() {
			return c.sendNoEntity()
		}
		if errors.Is(err, fault.Unauthorized) {
			err = fault.Unauthorized.Errorf("%s %v", op.refusal, err)
		}
		return err
	}
	if err := op.run(c); err != nil {
		return err
	}
	if c.r.Method != http.MethodGet {
		c.logger.Info("admin change", "method", c.r.Method, "path", c.path)
	}
	return nil
}

// updates reports whether a PUT replaces what exists, rather than creates.
func (c *call) updates() bool { return c.r.Header.Get("If-Match") != "" }

// putStatus is the status of a PUT that succeeds.
func (c *call) putStatus() int {
	if c.updates() {
		return http.StatusOK
	}
	return http.StatusCreated
}

func (c *call) getNamespace() error {
	name, created := c.namespace.Name(), c.namespace.CreatedAt()
	return c.sendEntry(http.StatusOK, entry{
		path: "$namespaceinfo", title: name, published: created, updated: created, root: "NamespaceInfo",
		content: func(x *writer) {
			x.leaf("CreatedTime", formatTime(created))
			x.leaf("MessagingSKU", "Standard")
			x.leaf("ModifiedTime", formatTime(created))
			x.leaf("Name", name)
			x.leaf("NamespaceType", "Messaging")
		},
	})
}
