package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/twinbus/twinbus/primary"
)

// hangUps delivers SIGHUP, which asks for a reload, until stop is called.
func hangUps() (signals <-chan os.Signal, stop func()) {
	c := make(chan os.Signal, 1)
	signal.Notify(c, syscall.SIGHUP)
	return c, func() { signal.Stop(c) }
}

func (f *serveFlags) reload(broker *primary.Broker, logger *slog.Logger) {
	c, err := f.load()
	if err == nil {
		err = broker.Reload(c)
	}
	if err != nil {
		logger.Error("cannot reload, so the keys and roles stay as they were", "error", err)
		return
	}
	logger.Info("reloaded keys and identity; other settings wait for a restart")
}
