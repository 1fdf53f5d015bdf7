// Package cmdutil holds the flags and the output that the commands share.
package cmdutil

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/operator"
)

// DataDirFlag is --data-dir.
func DataDirFlag() cli.Flag {
	return &cli.StringFlag{Name: "data-dir", Aliases: []string{"d"}, Usage: "the server's `DIR` (default: as for quorate server)"}
}

// DataDir returns the data dir that a command is meant for.
func DataDir(c *cli.Context) (datadir.Dir, error) {
	dir, err := config.DataDir(c.String("data-dir"))
	return datadir.Dir(dir), err
}

// Connect returns a client for the cluster of that data dir.
func Connect(c *cli.Context) (*operator.Client, error) {
	dir, err := DataDir(c)
	if err != nil {
		return nil, err
	}
	return operator.Open(dir)
}

// NoArgs refuses arguments, for a command's Before.
func NoArgs(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("`%s` takes no arguments; see its --help", c.Command.HelpName)
	}
	return nil
}

// OutputFlag is --output.
func OutputFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "output", Aliases: []string{"o"}, Value: "table", Usage: "`FORMAT`: table, json or yaml",
		Action: func(_ *cli.Context, format string) error {
			if format != "table" && format != "json" && format != "yaml" {
				return fmt.Errorf("--output %q is no format; give table, json or yaml", format)
			}
			return nil
		},
	}
}

// Print writes v in the format that --output names, with table for people.
func Print[T any](c *cli.Context, v T, table func(io.Writer)) error {
	var data []byte
	var err error
	switch c.String("output") {
	case "json":
		data, err = json.MarshalIndent(v, "", "  ")
		data = append(data, '\n')
	case "yaml":
		data, err = yaml.Marshal(v)
	default:
		table(c.App.Writer)
		return nil
	}
	if err == nil {
		_, err = c.App.Writer.Write(data)
	}
	return err
}

// Table lines rows up as kubectl does.
func Table(rows [][]string) string {
	var out strings.Builder
	w := printers.GetNewTabWriter(&out)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
	return out.String()
}
