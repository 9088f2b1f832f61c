package main_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twinbus/twinbus/internal/brokertest"
)

// shell runs the command as a user would, in a folder.
type shell struct {
	t           *testing.T
	binary, dir string
	env         []string
	input       string
}

func (s shell) command(line string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	s.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, s.binary, strings.Fields(line)...)
	command.Dir, command.Stdin = s.dir, strings.NewReader(s.input)
	command.Env = append(append(os.Environ(), "TWINBUS_CONNECTION_STRING="), s.env...)
	return command
}

func (s shell) with(input string) shell {
	s.input = input
	return s
}

// run returns the output of a command that must succeed.
func (s shell) run(line string) string {
	s.t.Helper()
	command, stderr := s.command(line), new(strings.Builder)
	command.Stderr = stderr
	output, err := command.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", line, err, stderr)
	}
	return string(output)
}

func (s shell) prints(line, want string) {
	s.t.Helper()
	if got := s.run(line); got != want {
		s.t.Errorf("%s: got %.200q, want %.200q", line, got, want)
	}
}

func (s shell) fails(line, want string) {
	s.t.Helper()
	command := s.command(line)
	if output, _ := command.CombinedOutput(); command.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), want) {
		s.t.Errorf("%s: got %v and %q, want exit status 1 and %q", line, command.ProcessState, output, want)
	}
}

// background starts a command, and returns its lines of output and the way to end it.
func (s shell) background(line string) (output *bufio.Scanner, stop func()) {
	command := s.command(line)
	pipe, err := command.StdoutPipe()
	s.must(err)
	command.Stderr = command.Stdout
	s.must(command.Start())
	s.t.Cleanup(func() { _ = command.Wait() }) // the test's end has killed it
	return bufio.NewScanner(pipe), func() {
		s.t.Helper()
		s.must(command.Process.Signal(syscall.SIGTERM))
		s.must(command.Wait())
	}
}

func (s shell) await(output *bufio.Scanner, want string) {
	s.t.Helper()
	var seen []string
	for output.Scan() {
		if seen = append(seen, output.Text()); strings.Contains(output.Text(), want) {
			return
		}
	}
	s.t.Fatalf("got %q, want %q", seen, want)
}

func (s shell) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// serve starts a broker in the shell's folder.
func (s shell) serve(entities string) *brokertest.Process {
	return brokertest.StartProcess(s.t, s.binary, "data: '"+filepath.Join(s.dir, "twinbus-data")+"'\nentities: "+entities)
}

func TestCommands(t *testing.T) {
	binary := brokertest.Binary(t)
	for name, scenario := range map[string]func(shell){
		"a newcomer's first message":     firstMessage,
		"--queue changes no queue":       queueFlag,
		"help fits a screen":             help,
		"lines arrive whole and in turn": manyLines,
		"json":                           asJSON,
		"sessions and topics":            sessionsAndTopics,
		"dead letters":                   deadLetters,
		"unwritten messages stay":        unwritten,
		"tokens, and keys that reload":   tokensAndReload,
		"a broker elsewhere":             elsewhere,
		"damage stops the broker":        damage,
		"a storage fault stops it too":   storageFault,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(shell{t: t, binary: binary, dir: t.TempDir()})
		})
	}
}

func queueFlag(s shell) {
	s.must(os.WriteFile(filepath.Join(s.dir, "e.yaml"), []byte("queues: [{name: orders, max-message-kb: 1}]"), 0o600))
	for _, flags := range []string{"--entities e.yaml --queue orders", "--queue ORDERS --queue new"} {
		log, stop := s.background("serve --listen 127.0.0.1:0 --ops 127.0.0.1:0 " + flags)
		s.await(log, "twinbus connection-string")
		s.with(strings.Repeat("x", 2000)).fails("send orders", "the limit is 1024 bytes")
		stop()
	}
}

func firstMessage(s shell) {
	const serve = "serve --listen 127.0.0.1:0 --ops 127.0.0.1:0"
	s.fails("send orders a", `run "twinbus serve" first`)
	log, stop := s.background(serve)
	s.await(log, "twinbus connection-string")
	s.fails(serve, "in use by another broker")
	s.fails("send orders a", "add --create")
	s.run("send --create orders a b c")
	s.prints("receive orders --count 1", "a\n")
	stop()

	log, stop = s.background(serve + " --queue orders --queue returns")
	s.await(log, "msg=ready")
	s.prints("receive orders -n 2", "b\nc\n")
	s.prints("receive orders --wait 50ms", "")
	followed, interrupt := s.background("receive returns --follow")
	s.with("from input").run("send returns")
	s.await(followed, "from input")
	interrupt()
	s.prints("receive returns --wait 50ms", "")
	stop()
}

func help(s shell) {
	for _, command := range []string{"", "serve", "send", "receive", "connection-string"} {
		if text := s.run(command + " --help"); strings.Count(text, "\n") > 32 || !strings.Contains(text, "Examples:") {
			s.t.Errorf("this is too long, or has no example:\n%s", text)
		}
	}
	s.fails("send", "name a queue")
	s.fails("serve --confg x", "twinbus serve --help")
}

func manyLines(s shell) {
	s.serve("{queues: [{name: q, max-message-kb: 2}]}")
	var lines strings.Builder
	for i := range 2000 {
		fmt.Fprintln(&lines, i, strings.Repeat("é", i%500))
	}
	s.with("\ufeff"+strings.ReplaceAll(lines.String(), "\n", "\r\n\r\n")+strings.Repeat("x", 3000)).
		fails("send q --lines", "after 2000 messages: message too large")
	s.with(strings.Repeat("x", 3000)).fails("send q", "message too large")
	s.prints("receive q -n 2000 --wait 1m", lines.String())
	s.prints("receive q --wait 50ms", "")
}

func asJSON(s shell) {
	s.serve("{queues: [q]}")
	s.with("\xff\x00").run("send q --id 7 --subject paid --content-type a/b -p region=e=u")
	var m map[string]any
	s.must(json.Unmarshal([]byte(s.run("receive q -n 1 --wait 1m --json")), &m))
	delete(m, "enqueued_at")
	const want = "map[body_base64:/wA= content_type:a/b delivery_count:1 message_id:7 properties:map[region:e=u] sequence_number:1 subject:paid]"
	if got := fmt.Sprint(m); got != want {
		s.t.Errorf("got %s\nwant %s", got, want)
	}
}

func sessionsAndTopics(s shell) {
	s.serve("{queues: [{name: slow, requires-session: true, lock-duration: 2s}], topics: [{name: t, subscriptions: [s]}]}")
	s.run("send q --create --session a 1 2")
	s.run("send q --session b 3")
	s.run("send q --session c 4")
	s.fails("receive q", "--all-sessions")
	s.prints("receive q --session b -n 1 --wait 1m", "3\n")
	s.prints("receive q --all-sessions -n 3 --wait 1m", "1\n2\n4\n")
	s.prints("receive q --all-sessions --wait 50ms", "")

	s.run("send slow --session a --delay 3s later than the lock")
	s.prints("receive slow --session a -n 1 --wait 1m", "later\n")

	s.run("send t hello")
	s.fails("receive t", "--subscription")
	s.prints("receive t --subscription s -n 1 --wait 1m", "hello\n")
}

func deadLetters(s shell) {
	s.serve("{queues: [{name: q, time-to-live: 1s, dead-letter-on-expiry: true}]}")
	s.run("send q stale")
	if got := s.run("receive q --dead-letter --json -n 1 --wait 1m"); !strings.Contains(got, `"body":"stale"`) || !strings.Contains(got, "TTLExpiredException") {
		s.t.Errorf("got %s", got)
	}
}

func unwritten(s shell) {
	s.serve("{queues: [{name: q, max-delivery-count: 1}]}")
	s.run("send q a b")
	read, write, err := os.Pipe()
	s.must(err)
	defer write.Close()
	s.must(read.Close())
	command := s.command("receive q --wait 1m")
	if command.Stdout = write; command.Run() == nil {
		s.t.Error("writing to a closed pipe succeeded")
	}
	s.prints("receive q -n 2 --wait 10s", "a\nb\n")
}

func elsewhere(s shell) {
	broker := s.serve("{queues: [q]}")
	secure, ca := s.run("connection-string --tls"), filepath.Join(s.dir, "twinbus-data", "ca.pem")
	s.dir = s.t.TempDir()
	s.must(os.WriteFile(filepath.Join(s.dir, "secret"), []byte("\ufeff"+strings.TrimSpace(secure)+"\r\n"), 0o600))
	s.must(os.Link(ca, filepath.Join(s.dir, "ca.pem")))
	s.fails("send q a --connection-file secret", "--ca")
	s.run("send new a --create --connection-file secret --ca ca.pem")

	s.env = []string{"TWINBUS_CONNECTION_STRING=" + broker.ConnectionString()}
	s.prints("receive new -n 1 --wait 1m", "a\n")
	s.env = []string{strings.Replace(s.env[0], "SharedAccessKey=", "SharedAccessKey=x", 1)}
	s.fails("send q a", "sign")
	broker.Kill()
	s.fails("send q a", "refused")
}

func storageFault(s shell) {
	broker := s.serve("{queues: [{name: q, max-message-kb: 102400}]}")
	s.must(os.RemoveAll(filepath.Join(s.dir, "twinbus-data", "namespace"))) // so that no new segment can be made
	s.input = strings.Repeat("x", 24<<20)
	for sent := 0; s.command("send q").Run() == nil; sent++ {
		if sent == 20 {
			s.t.Fatal("the broker goes on acknowledging")
		}
	}
	if code := broker.Wait(); code != 1 {
		s.t.Errorf("got exit status %d, want 1", code)
	}
}

func damage(s shell) {
	broker := s.serve("{queues: [q]}")
	for range 3 {
		s.run("send q a-recognisable-body")
	}
	broker.Kill()
	var damaged string
	s.must(filepath.WalkDir(s.dir, func(path string, _ os.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("a-recognisable-body")) {
			damaged = filepath.Base(path)
			return os.WriteFile(path, bytes.Replace(content, []byte("recognisable"), []byte("RECOGNISABLE"), 1), 0o600)
		}
		return err
	}))
	if damaged == "" {
		s.t.Fatal("no file holds the message")
	}
	s.fails("serve --listen 0 --ops 0", damaged)
}
