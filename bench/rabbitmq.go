//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const rabbitVersion = "4.2"

const rabbitConfig = `listeners.tcp.1 = 127.0.0.1:%s
distribution.listener.interface = 127.0.0.1
log.console = true
log.console.level = warning
log.file = false
definitions.import_backend = local_filesystem
definitions.local.path = %s
`

const rabbitDefinitions = `{
  "vhosts": [{"name": "/"}],
  "users": [{"name": %[1]q, "password": %[2]q, "tags": []}],
  "permissions": [{"user": %[1]q, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
  "queues": [{"name": %[3]q, "vhost": "/", "durable": true, "auto_delete": false, "arguments": {"x-queue-type": "quorum"}}]
}`

// startRabbitMQ runs one node with its default tuning and no plugins. All its
// ports, Erlang's among them, are on loopback.
func startRabbitMQ(ctx context.Context, running *processes, prefix, scratch string) (*broker, error) {
	server := filepath.Join(prefix, "lib/rabbitmq/sbin/rabbitmq-server")
	if _, err := os.Stat(server); err != nil {
		if err := installRabbitMQ(ctx, prefix); err != nil {
			return nil, err
		}
	}
	ports, err := freePorts(3)
	if err != nil {
		return nil, err
	}
	amqpPort, nodePort, mapperPort, password := ports[0], ports[1], ports[2], rand.Text()
	in := func(name string) string { return filepath.Join(scratch, name) }
	if err := errors.Join(
		os.WriteFile(in("rabbitmq.conf"), fmt.Appendf(nil, rabbitConfig, amqpPort, in("definitions.json")), 0o600),
		os.WriteFile(in("definitions.json"), fmt.Appendf(nil, rabbitDefinitions, user, password, queue), 0o600),
		os.WriteFile(in("plugins"), []byte("[].\n"), 0o600),
	); err != nil {
		return nil, err
	}

	// Left to itself, Erlang starts a port mapper that outlives it.
	mapper, node := exec.Command(filepath.Join(prefix, "bin/epmd")), exec.Command(server)
	node.Dir = scratch
	node.Env = []string{
		"PATH=" + filepath.Join(prefix, "bin") + ":" + os.Getenv("PATH"), "HOME=" + scratch, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + mapperPort,
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_NODENAME=bench@localhost", "RABBITMQ_DIST_PORT=" + nodePort,
		"RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"),
		"RABBITMQ_MNESIA_BASE=" + in("rabbitmq-data"), "RABBITMQ_LOG_BASE=" + in("rabbitmq-log"),
		"RUNNING_UNDER_SYSTEMD=true", // makes the script become the Erlang VM, whose CPU we read
	}
	mapper.Env = node.Env
	if _, err := running.start(mapper, scratch); err != nil {
		return nil, err
	}
	b := newBroker("RabbitMQ", amqpPort, password, "/queues/"+queue)
	if b.process, err = running.start(node, scratch); err != nil {
		return nil, err
	}
	return b, b.awaitQueue(ctx)
}

func installRabbitMQ(ctx context.Context, prefix string) error {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return errors.New("micromamba is needed to install RabbitMQ, and is not on PATH; install it, or time Twinbus alone: make bench ARGS=-no-peer")
	}
	fmt.Fprintf(os.Stderr, "Installing RabbitMQ %s from conda-forge in %s.\n", rabbitVersion, prefix)
	install := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
		"--channel", "conda-forge", "rabbitmq-server="+rabbitVersion)
	if output, err := install.CombinedOutput(); err != nil {
		return errors.Join(fmt.Errorf("install RabbitMQ: %w\n%s", err, output), os.RemoveAll(prefix))
	}
	return nil
}
