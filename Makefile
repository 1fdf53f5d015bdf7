# Each target is a script in scripts/. Variables given to make reach it as environment.

.PHONY: build package test unit sim e2e pods installer faults soak fuzz bench release-check conformance vm lint demo help

build: ## Write bin/quorate (VERSION=v0.2.0 sets its version)
	@scripts/build.sh

package: ## Write an archive, a deb and checksums to dist/ (ARCH=arm64, VERSION=v0.2.0)
	@scripts/package.sh

test: ## Install what is needed, then run every test
	@scripts/test.sh all

unit: ## Run unit tests only (PKG=./pkg/etcd/quorum, RUN=regexp)
	@scripts/test.sh unit

sim: ## Run the simulation (STEPS=N, SEED=N), and show that it finds faults that are put in
	@scripts/test.sh sim

e2e: ## Build, then run end-to-end tests only (RUN=regexp)
	@scripts/test.sh e2e

pods: ## The same for the tests that run Pods (needs root)
	@scripts/test.sh pods

installer: ## The same for install.sh and the packages (needs root)
	@scripts/test.sh install

faults: ## The same for a few minutes of faults (needs root)
	@scripts/test.sh faults

soak: ## Play 500 operations and faults (ACTIONS=N, DURATION=8h, SEED=N; needs root)
	@scripts/test.sh soak

fuzz: ## Run each fuzz target for DURATION (30s)
	@scripts/test.sh fuzz

bench: ## Build, then measure against stock etcd and Kubernetes (RUN=regexp)
	@scripts/test.sh bench

release-check: ## Build the last release, and upgrade a cluster from it
	@scripts/test.sh release

conformance: ## Run Kubernetes's conformance suite on a server and an agent (FOCUS=regexp; needs root)
	@scripts/test.sh conformance

vm: ## Install, reboot and cut the power in emulated machines (ARCH=arm64, RUN=regexp; needs root)
	@scripts/test.sh vm

lint: ## Check formatting, scripts, alert rules, go.mod, generated code, go vet and golangci-lint
	@scripts/lint.sh

demo: ## Remove a member from three servers on loopback (KEEP=1 leaves them running)
	@scripts/demo.sh

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
