package machine

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/fault"
	"github.com/twinbus/twinbus/internal/filter"
	"github.com/twinbus/twinbus/internal/pack"
	"github.com/twinbus/twinbus/internal/role"
	"github.com/twinbus/twinbus/internal/sas"
)

// Op is a kind of [Change].
type Op string

// The changes, with the fields that each uses.
const (
	OpCreate      Op = "create"       // Description, Rules
	OpUpdate      Op = "update"       // Description
	OpDelete      Op = "delete"       // Path
	OpDeleteIdle  Op = "delete-idle"  // Path, IdleSince
	OpCreateRule  Op = "create-rule"  // Path, Rules[0]
	OpUpdateRule  Op = "update-rule"  // Path, Rules[0]
	OpDeleteRule  Op = "delete-rule"  // Path, Name
	OpDeclareKeys Op = "declare-keys" // Keys, Issuers
	OpPutKey      Op = "put-key"      // Keys[0]
	OpDeleteKey   Op = "delete-key"   // Name
	OpAddPartner  Op = "add-partner"  // Name
)

// Change is a command that alters the catalog: entities, rules, keys and
// partners. These are rare, so they are stored as JSON, which can grow.
type Change struct {
	Op          Op                  `json:"op"`
	Path        string              `json:"path,omitempty"`
	Name        string              `json:"name,omitempty"`
	Description *entity.Description `json:"description,omitempty"`
	Rules       []filter.Rule       `json:"rules,omitempty"`
	Keys        []sas.Key           `json:"keys,omitempty"`
	Issuers     []role.Issuer       `json:"issuers,omitempty"`
	IdleSince   int64               `json:"idleSince,omitempty"`
}

// Append implements [Command].
func (c Change) Append(entry []byte) []byte {
	w := pack.Writer(append(entry, codeCatalog))
	w.Bytes(encode(c))
	return w
}

// encode is for this package's own types, all of which can be marshalled.
func encode(v any) []byte {
	encoded, err := json.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("machine: encode %T: %v", v, err))
	}
	return encoded
}

func decode(r *pack.Reader, v any) {
	if json.Unmarshal(r.Bytes(), v) != nil {
		r.Fail()
	}
}

func (m *Machine) applyCatalog(in *input) error {
	var c Change
	decode(in.Reader, &c)
	switch c.Op {
	case OpCreate:
		return m.create(c.Description, c.Rules)
	case OpUpdate:
		return m.update(c.Description)
	case OpDelete, OpDeleteIdle:
		e, err := m.Find(c.Path)
		if err == nil && e.Transfer && e.Info(0).Messages() > 0 {
			return fault.NotAllowed.Errorf("transfer queue %q still holds parked messages or dead letters", e.Path)
		}
		if err == nil && (c.Op == OpDelete || max(e.AccessedAt, e.UpdatedAt) <= c.IdleSince) {
			m.delete(e)
		}
		return err
	case OpCreateRule, OpUpdateRule:
		return m.putRule(c.Path, c.Rules[0], c.Op == OpUpdateRule)
	case OpDeleteRule:
		return m.deleteRule(c.Path, c.Name)
	case OpDeclareKeys:
		m.declareKeys(c.Keys)
		m.declareIssuers(c.Issuers)
	case OpPutKey:
		return m.putKey(c.Keys[0].Name, &c.Keys[0])
	case OpDeleteKey:
		return m.putKey(c.Name, nil)
	case OpAddPartner:
		if !slices.Contains(m.partners, c.Name) {
			m.partners = append(m.partners, c.Name)
		}
	default:
		in.Fail()
	}
	return nil
}

// Partners names every secondary that has ever copied the catalog, and so may
// hold sends for this namespace.
func (m *Machine) Partners() []string { return m.partners }
