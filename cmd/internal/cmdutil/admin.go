package cmdutil

import (
	"net/http"
	"net/url"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/pkg/cluster/operator"
)

// AdminConfig returns how a command on a server reaches the Kubernetes API as the administrator.
func AdminConfig(c *cli.Context) (*rest.Config, error) {
	dir, err := DataDir(c)
	if err != nil {
		return nil, err
	}
	if _, err := operator.Open(dir); err != nil {
		return nil, err
	}
	admin, err := clientcmd.BuildConfigFromFlags("", dir.AdminKubeconfig())
	if err != nil {
		return nil, err
	}
	admin.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return admin, nil
}
