package node

import (
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/kube/node/nftnames"
)

// kubeProxyForHost is kubeProxy with an nft that lists protocols by name.
func (n *node) kubeProxyForHost() (process.Program, error) {
	program, err := n.kubeProxy()
	if err != nil || !nftnames.Needed() {
		return program, err
	}
	env, err := nftnames.Install(n.dir.Agent("kube-proxy-bin"))
	program.Env = append(program.Env, env...)
	return program, err
}
