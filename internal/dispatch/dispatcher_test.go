package dispatch

import (
	"testing"

	"github.com/twinbus/twinbus/internal/entity"
	"github.com/twinbus/twinbus/internal/machine"
)

// Dispatching is tested through package namespace. This is what would take too long from there.

func TestASessionIsHeldAcrossFourBillionDeliveries(t *testing.T) {
	m, description := machine.New(nil), entity.New(entity.Queue, "q")
	description.RequiresSession = true
	create := machine.Change{Op: machine.OpCreate, Description: &description}
	if _, err := m.Apply(1, create.Append(make([]byte, machine.EntryHeader)), nil); err != nil {
		t.Fatal(err)
	}
	d, q := New(m, 1, 0, nil), m.Entities().Value(1).Main()
	old, _ := d.Accept(q, "old", 0)
	d.serial += 1<<32 - 1
	recent, _ := d.Accept(q, "recent", 0)
	d.Close(recent)
	if d.Tick(int64(description.LockDuration)); old.Err() == nil {
		t.Error("the old holder's lock did not expire")
	}
}
