package config

import (
	"errors"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
)

const hiddenToken = "the value (which looks like a token)"

var tokenLike = regexp.MustCompile(`K10[0-9a-f]{8}|::(server|node):`)

// quote renders a rejected value for an error. A token typed in the wrong place
// is hidden, as is whatever follows a space, which may be the next setting.
func quote(text string) string {
	if i := strings.IndexAny(text, " \t\n"); i >= 0 {
		text = text[:i] + " ..."
	}
	return quotePath(text)
}

// quotePath is quote for values that may well hold spaces.
func quotePath(path string) string {
	if tokenLike.MatchString(path) {
		return hiddenToken
	}
	return strconv.Quote(path)
}

// fileError describes a failed read without repeating the path.
func fileError(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
