package main_test

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/twinbus/twinbus/internal/sas"
)

func tokensAndReload(s shell) {
	write := func(name, text string) { s.must(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600)) }
	const config = "listen: 0\nentities: {queues: [a, b]}\nkeys:\n- {name: root, key: first, rights: [manage]}\n- {name: device, key: %s, rights: [%s]}"
	write("bus.yaml", fmt.Sprintf(config, "old", "send"))
	serve := s.command("serve -c bus.yaml")
	pipe, err := serve.StderrPipe()
	s.must(err)
	s.must(serve.Start())
	s.t.Cleanup(func() { _ = serve.Wait() }) // the test's end has killed it
	log := bufio.NewScanner(pipe)
	s.await(log, "msg=ready")

	s.fails("token -c bus.yaml", "name the entity")
	s.fails("token -c bus.yaml /", "not a valid name")
	s.fails("token -c bus.yaml a --expires 0s", "at least 1s")
	s.fails("token -c bus.yaml a --key nobody", `no key called "nobody"`)
	s.fails("token -c bus.yaml a --rights write", `"write" is not a right`)
	write("sender", s.run("token -c bus.yaml a --rights send --connection-string"))
	s.run("send --connection-file sender a hello")
	s.fails("receive --connection-file sender a", "'Listen'")
	for flags, want := range map[string]sas.Rights{"": sas.Manage, "--rights manage": 0} {
		token, err := sas.ParseToken(sas.Secret(s.run("token -c bus.yaml a " + flags)))
		if err != nil || token.Withheld != want {
			s.t.Errorf("token %s withholds %q, want %q: %v", flags, token.Withheld, want, err)
		}
	}

	const sign = "token -c bus.yaml a --key device --connection-string"
	write("device", s.run(sign))
	s.run("send --connection-file device a hello")
	s.fails("send --connection-file device b hello", "does not cover")
	s.fails("receive --connection-file device a", "'Listen'")
	s.fails("token --connection-file device a", "only a key can sign")

	write("bus.yaml", fmt.Sprintf(config, "new", "write"))
	s.must(serve.Process.Signal(syscall.SIGHUP))
	s.await(log, "bus.yaml:5: keys[1].rights")
	s.run("send --connection-file device a hello")

	write("bus.yaml", fmt.Sprintf(config, "new", "send"))
	s.must(serve.Process.Signal(syscall.SIGHUP))
	s.await(log, "reloaded")
	s.fails("send --connection-file device a hello", "invalid signature")
	write("device", s.run(sign))
	s.run("send --connection-file device a hello")
}
