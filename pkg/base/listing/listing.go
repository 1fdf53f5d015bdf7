// Package listing keeps a list of names in a message short enough to read.
package listing

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

const most = 10

// Short returns the first names, and the number of the rest.
func Short(names []string) string {
	if len(names) > most {
		names = append(names[:most:most], fmt.Sprint(len(names)-most, " more"))
	}
	return english.WordSeries(names, "and")
}
