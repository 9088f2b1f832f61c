package wal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/raft/v3"

	"github.com/twinbus/twinbus/internal/blob"
)

func TestRandomUseKeepsEveryLiveBlobAndTerm(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, f := rand.New(rand.NewPCG(seed, 0)), newFixture(t)
			terms, cut := []uint64{0}, uint64(0)
			for range 1200 {
				index := f.last + 1
				switch n := random.IntN(100); {
				case n < 2:
					f.reopen()
				case n < 6 && f.last > 0:
					f.checkpoint()
					cut = f.last
				case n < 9: // a new leader replaces the tail
					f.term++
					index = max(cut+1, index-min(index, random.Uint64N(40)))
				}
				refs := f.liveRefs()
				slices.SortFunc(refs, blob.Ref.Compare)
				for _, ref := range refs {
					if ref.Index >= index || random.IntN(30) == 0 && ref.Index%23 != 0 {
						delete(f.live, ref)
					}
				}
				_, err := f.tryAppend(index, filler(byte(index), random.IntN(3000)), filler(byte(f.term), random.IntN(300)))
				f.must(err)
				terms = append(terms[:index], f.term)
			}
			f.reopen()
			f.must(f.verify())
			entries, err := f.Entries(cut+1, f.last+1, math.MaxUint64)
			f.must(err)
			if len(entries) != len(terms[cut+1:]) {
				t.Fatalf("%d entries above the cut, want %d", len(entries), len(terms[cut+1:]))
			}
			for index := cut; index <= f.last; index++ {
				if term, err := f.Term(index); err != nil || term != terms[index] || index > cut && entries[index-cut-1].GetTerm() != term {
					t.Fatalf("entry %d has term %d (%v), want %d", index, term, err, terms[index])
				}
			}
			if _, err := f.Entries(cut, cut+1, 1); !errors.Is(err, raft.ErrCompacted) {
				t.Errorf("an entry at the cut: got %v", err)
			}
			if state, _, _ := f.InitialState(); state.GetTerm() != f.term || state.GetCommit() < cut {
				t.Errorf("hard state %v, want term %d and a commit index from %d", state, f.term, cut)
			}
		})
	}
}

func TestOneOldMessagePinsNothing(t *testing.T) {
	f := newFixture(t)
	old := f.append([]byte("old"))
	var readers sync.WaitGroup
	stop := make(chan struct{})
	readers.Go(func() { // through every compaction
		for {
			if got, err := f.Read(old); err != nil || string(got[0]) != "old" {
				t.Errorf("read during compaction: %q, %v", got, err)
				return
			}
			select {
			case <-stop:
				return
			default:
			}
		}
	})
	for round := range 40 {
		for range 50 {
			delete(f.live, f.append(filler('x', 4000))[0])
		}
		f.append([]byte(fmt.Sprint("straggler ", round)))
		f.checkpoint()
	}
	close(stop)
	readers.Wait()
	if used := f.disk.used(); used > 3*testSegmentSize || len(f.files("*"+keptSuffix)) > 2 {
		t.Errorf("after 8 MB of churn the log takes %d bytes in %v", used, f.files("*"))
	}
	f.reopen()
	f.must(f.verify())
	if gone, err := f.Read([]blob.Ref{{Index: 2, Size: 4000}}); err != nil || gone[0] != nil {
		t.Errorf("a reclaimed blob: got %d bytes, %v", len(gone[0]), err)
	}
}

func TestCheckpointIsReadBack(t *testing.T) {
	f := newFixture(t)
	for _, state := range []string{"first", "second"} {
		f.append([]byte("x"))
		f.must(f.Checkpoint(f.last, []byte(state), nil))
	}
	f.reopen()
	if index, state, err := f.LoadCheckpoint(); err != nil || index != 2 || string(state) != "second" || len(f.files("*"+checkpointSuffix)) != 1 {
		t.Errorf("got %q at %d (%v), in %v", state, index, err, f.files("*"))
	}
}

func TestFullDiskCanStillBeDrained(t *testing.T) {
	f := newFixture(t)
	f.disk.quota.Store(10 * testSegmentSize)
	for f.Reserve(2100) == nil {
		f.append(filler('m', 2000))
	}
	if !f.Full() || len(f.live) < 200 {
		t.Fatalf("full is %v after %d messages", f.Full(), len(f.live))
	}
	if f.Refill(); !f.Full() {
		t.Fatal("the log stopped being full, though nothing was freed")
	}
	f.reopen()
	f.must(f.verify())
	for _, ref := range f.liveRefs() {
		f.must(f.Reserve(12))
		delete(f.live, f.append([]byte("complete"))[0])
		delete(f.live, ref)
	}
	if f.checkpoint(); f.Full() {
		t.Error("still full after everything was settled")
	}
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	f := newFixture(t)
	f.append([]byte("a"))
	f.disk.quota.Store(f.disk.used())
	if err := f.Reserve(4 * testSegmentSize); !errors.Is(err, ErrFull) {
		t.Fatalf("got %v, want ErrFull", err)
	}
	f.append(filler('s', testSegmentSize/2)) // paid for by the reserve
	f.disk.quota.Store(1 << 30)
	if f.Refill(); f.Full() {
		t.Error("still full after space was freed")
	}
}

func TestNothingIsWrittenAfterAFailedSync(t *testing.T) {
	f := newFixture(t)
	f.append([]byte("safe"))
	f.disk.syncFail.Store(true)
	_, first := f.tryAppend(2, []byte("doubtful"))
	f.disk.syncFail.Store(false)
	_, second := f.tryAppend(2, []byte("later"))
	if !errors.Is(first, syscall.EIO) || !errors.Is(second, syscall.EIO) || !strings.Contains(first.Error(), logSuffix) {
		t.Errorf("got %v, then %v", first, second)
	}
}

func TestSecondOpenIsRefused(t *testing.T) {
	f := newFixture(t)
	if _, err := Open(f.disk.dir, Options{}); !errors.Is(err, ErrInUse) {
		t.Errorf("got %v, want ErrInUse", err)
	}
}

func TestUnknownFormatIsRefused(t *testing.T) {
	f := newFixture(t)
	f.must(f.meta.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(bucketName).Put(formatKey, []byte("999")) }))
	f.close()
	if err := f.open(); err == nil || !strings.Contains(err.Error(), `format "999"`) {
		t.Errorf("got %v", err)
	}
}

func FuzzParseRecord(f *testing.F) {
	f.Add(recordBytes(header{kind: kindEntry, index: 7, term: 2}, []byte("data")))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, data, intact := parseRecord(b, 0)
		if intact && h.start == 0 && !bytes.HasPrefix(b, recordBytes(h, data)) {
			t.Errorf("%x does not encode back to itself", b)
		}
	})
}

func recordBytes(h header, data []byte) []byte {
	var b bytes.Buffer
	w := recordWriter{out: bufio.NewWriter(&b)}
	w.write(h, data)
	_ = w.out.Flush()
	return b.Bytes()
}
