package kube

import (
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"quorate.dev/quorate/pkg/base/datadir"
)

// AnyAPIServer is a name in every API server's certificate, for clients that a balancer may send to any.
const AnyAPIServer = "kubernetes"

// Kubeconfig returns a kubeconfig with one context.
func Kubeconfig(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) clientcmdapi.Config {
	const name = "default"
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// AnyConfig returns credentials that are good for any API server. The caller sets Dial.
func AnyConfig(caFile string, pair datadir.KeyPair) *rest.Config {
	return &rest.Config{
		Host:            "https://" + AnyAPIServer,
		UserAgent:       "quorate",
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
		TLSClientConfig: rest.TLSClientConfig{ServerName: AnyAPIServer, CAFile: caFile, CertFile: pair.Cert, KeyFile: pair.Key},
	}
}
