//go:build !failpoints

// Package failpoint lets tests crash a process at a named step, or take a
// safeguard out to show that its absence is noticed. It does so only in a binary
// built with the tag failpoints; in any other its functions are empty.
package failpoint

// Reach kills the process if a test has armed this point.
func Reach(string) {}

// Off reports whether a test has switched this safeguard off.
func Off(string) bool { return false }
