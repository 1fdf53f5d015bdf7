// Package release upgrades a cluster that the last release has made. `make release-check` builds that release, and runs this.
package release
