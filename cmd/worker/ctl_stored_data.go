package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/worker"
)

// withData lets a command serve the folder of a worker's embedded server, which has stopped with its worker.
func (c *ctl) withData(command *cobra.Command) {
	var folder string
	command.Flags().StringVar(&folder, "data", "", "work on the `DIR` of an embedded server that is not running")
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if folder == "" {
			return run(command, args)
		}
		server, token, err := c.serveData(command, folder)
		if err != nil {
			return err
		}
		defer server.Close()
		// No variable or context may lead elsewhere, or add credentials that are meant for another server.
		settings := map[string]string{"server": server.URL(), "token": token}
		for _, f := range c.server.table() {
			if err := command.Flags().Set(f.name, settings[f.name]); err != nil {
				return err
			}
		}
		c.server.settings.NoContext = true
		return run(command, args)
	}
	for _, sub := range command.Commands() {
		c.withData(sub)
	}
}

func (c *ctl) serveData(command *cobra.Command, folder string) (_ *bus.Server, token string, _ error) {
	switch _, err := os.Stat(filepath.Join(folder, "jetstream")); {
	case command.Flags().Changed("server") || command.Flags().Changed("context"):
		return nil, "", errors.New("--data is for a server that is not running, so it does not go with --server or --context")
	case c.pipeline == "":
		return nil, "", errors.New("with --data no worker can name the pipeline; add --pipeline")
	case err != nil:
		return nil, "", fmt.Errorf("%s is not the --data folder of a worker: %w", folder, err)
	}
	opts := &bus.ServerOptions{Data: folder, Token: rand.Text()}
	if c.hasFile() {
		p, err := loadPlan(c.pipeline)
		if err != nil {
			return nil, "", err
		}
		opts.Mappings = worker.ServerMappings(p)
	}
	server, err := bus.Serve("127.0.0.1:0", opts)
	return server, opts.Token, err
}
