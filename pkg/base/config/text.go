package config

import (
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// tidy undoes what editors and web pages do to plain text.
var tidy = strings.NewReplacer(
	"\r\r\n", "\n", "\r\n", "\n", "\r", "\n",
	"\u00a0", " ", // no-break space
	"\ufeff", "", // a byte order mark in the middle, after files were joined
	"\u200b", "", // zero-width space
)

// decodeText turns UTF-8 or UTF-16, with any line ends, into UTF-8 with \n.
// Other bytes become U+FFFD, which does no harm in a comment.
func decodeText(data []byte) (string, error) {
	fallback := unicode.UTF8
	// Without a byte order mark, UTF-16 shows in the zero half of an ASCII letter.
	switch {
	case len(data) >= 2 && data[0] != 0 && data[1] == 0:
		fallback = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case len(data) >= 2 && data[0] == 0 && data[1] != 0:
		fallback = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(fallback.NewDecoder()), data)
	if err != nil {
		return "", fmt.Errorf("it is not UTF-8 or UTF-16 text: %w", err)
	}
	text := strings.ToValidUTF8(string(decoded), "\ufffd")
	// DOS tools end a file with Ctrl-Z.
	return tidy.Replace(strings.TrimSuffix(text, "\x1a")), nil
}
