package codec_test

import (
	"bytes"
	"testing"

	"github.com/twinbus/twinbus/internal/amqp/codec"
)

func TestAnArrayOfNothingTakesNoMemory(t *testing.T) {
	nulls, _, err := codec.Split([]byte{0xe0, 2, 255, 0x40})
	if err != nil {
		t.Fatal(err)
	}
	want := codec.Raw{0xf0, 0, 0, 0, 5, 0, 0, 0, 255, 0x40}
	if got, _ := nulls.Decode().(codec.Raw); !bytes.Equal(got, want) {
		t.Errorf("got %v, want it left encoded", nulls.Decode())
	}
}
