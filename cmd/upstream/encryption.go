package upstream

import (
	"time"

	"k8s.io/apiserver/pkg/server/options/encryptionconfig/controller"
)

// An API server goes on writing Secrets in the clear until it has noticed its new configuration, which by default takes a minute.
func init() { controller.EncryptionConfigFileChangePollDuration = 5 * time.Second }
