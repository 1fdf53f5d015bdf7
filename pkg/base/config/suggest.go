package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/xrash/smetrics"
)

// Nearest returns the candidate that word is most likely a slip for, or "" if none is close.
func Nearest(word string, candidates []string) string {
	word = strings.ToLower(word)
	best, least := "", len(word)/3+2
	for _, c := range candidates {
		if d := editDistance(word, c); d < least && d < len(c) {
			best, least = c, d
		}
	}
	if best != "" || len(word) < 3 {
		return best
	}
	// No slip of the fingers, but perhaps half of a name.
	for _, c := range candidates {
		if strings.Contains(c, word) && (best == "" || len(c) < len(best)) {
			best = c
		}
	}
	return best
}

// editDistance counts the insertions, deletions and changes between a and b.
func editDistance(a, b string) int { return smetrics.WagnerFischer(a, b, 1, 1, 1) }

var nameStart = regexp.MustCompile(`^[\w.-]{0,40}`)

// unknown reports a flag or key that t lacks. A name may have run into its value,
// which may be a token, so only the part that can be a name is repeated.
func (t table) unknown(what, dashes, typed string) error {
	name := nameStart.FindString(typed)
	if s := t.find(name); s != nil {
		return fmt.Errorf("%s %s%s runs into its value; %s", what, dashes, s.name, separateHint(dashes))
	}
	var names []string
	for _, s := range t {
		names = append(names, s.name)
	}
	for _, secret := range []string{"token", "agent-token"} {
		if strings.HasPrefix(name, secret) && len(name) > len(secret)+1 && editDistance(name, secret+"-file") > 2 {
			return fmt.Errorf("unknown %s %s%s...; if a value follows, %s", what, dashes, secret, separateHint(dashes))
		}
	}
	// People take a suggestion without reading it, and these two give up data.
	if near := Nearest(name, names); near != "" && near != "cluster-reset" && near != "cluster-reset-accept-loss" {
		return fmt.Errorf("unknown %s %s%s; did you mean %s%s?", what, dashes, name, dashes, near)
	}
	if name != typed {
		name += "..."
	}
	return fmt.Errorf("unknown %s %s%s; remove it, or see --help for the real ones", what, dashes, name)
}

func separateHint(dashes string) string {
	if dashes == "" {
		return "write `key: value`, with a space after the colon"
	}
	return "write --NAME=VALUE"
}
