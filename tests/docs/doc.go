// Package docs checks that the manual's links lead somewhere, and that the tests which it names exist.
package docs
