package model

import (
	"quorate.dev/quorate/pkg/pki"
)

// Secrets are what a server needs beyond etcd's contents to be part of a cluster.
type Secrets struct {
	pki.Authorities
	Tokens Tokens `json:"tokens"`
}

// Access says who may call a route.
type Access string

// The kinds of caller. Servers may call every route.
const (
	Servers      Access = "certificate"
	ServerToken  Access = "server"
	AgentToken   Access = "agent"
	MetricsToken Access = "metrics"
	Anyone       Access = "anyone"
	// NodePassword is for an agent that has enrolled. Its user is its Node's name.
	NodePassword Access = "node"
)
