package syphon

import (
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/stream"
)

// A hosted secondary lets through any path at all.
func TestWhereAParcelMayGo(t *testing.T) {
	s := &Syphon{config: Config{Allow: []string{"Orders", "eu/*", "eu/*/*"}}}
	for _, tc := range []struct {
		path    any
		refusal fault.Condition
	}{
		{"orders", ""},
		{"sb://elsewhere/ORDERS/", ""},
		{"eu/invoices", ""},
		{"orders-2", errNotListed},
		{"orders/more", errNotListed},
		{nil, errMalformed},
		{7, errMalformed},
		{"eu/$management", errMalformed},
		{"eu/%2524management", errMalformed},
		{"eu/x-servicebus-transfer/0", errMalformed},
	} {
		p := s.unpack(&amqp.Message{ApplicationProperties: map[string]any{stream.PropertyPath: tc.path}})
		if p.refusal == nil && tc.refusal != "" || p.refusal != nil && fault.Of(p.refusal) != tc.refusal {
			t.Errorf("%v: got %v, want %q", tc.path, p.refusal, tc.refusal)
		}
	}
}
