package node

import (
	"net/http"
	"net/netip"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/kube/node/deadconns"
)

// apiServicePort is the port of the kubernetes Service, which has the first address of the first range.
const apiServicePort = 443

// connectionCloser clears up after connections to a dead server or host. It watches with kube-proxy's rights.
func (n *node) connectionCloser() (*deadconns.Closer, error) {
	kubeconfig, err := n.kubeconfig(datadir.KubeProxy)
	if err != nil {
		return nil, err
	}
	rest, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	// As a Pod's connections pass no HTTP proxy, the questions to their server must not.
	rest.UserAgent, rest.Proxy = "quorate", func(*http.Request) (*url.URL, error) { return nil, nil }
	rest.ContentType = runtime.ContentTypeProtobuf
	return deadconns.New(rest, netip.AddrPortFrom(n.settings.ServiceCIDRs[0].Masked().Addr().Next(), apiServicePort))
}
