package store

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func TestKeysAreFoundWithoutHOME(t *testing.T) {
	role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `{"AccessKeyId": "role", "SecretAccessKey": "secret"}`)
	}))
	defer role.Close()
	for _, variable := range []string{
		"HOME", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
		"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
	} {
		t.Setenv(variable, "")
	}
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", role.URL)
	home := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(home, ".aws"), 0o700))

	// Each source beats those before it.
	for _, source := range []string{"role", "config", "credentials", "named"} {
		file := filepath.Join(home, ".aws", source)
		require.NoError(t, os.WriteFile(file, []byte("[default]\naws_secret_access_key=secret\naws_access_key_id="+source), 0o600))
		if source == "named" {
			t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
		}
		keys, err := findKeys(config.S3{}, config.Host{Home: home, Getenv: os.Getenv}, http.ProxyURL(nil)).GetWithContext(nil)
		require.NoError(t, err)
		require.Equal(t, source, keys.AccessKeyID)
	}
}

func TestOnlyAnEncryptedRequestForARoleTakesTheProxy(t *testing.T) {
	proxy := &url.URL{Scheme: "http", Host: "proxy.invalid"}
	for scheme, want := range map[string]*url.URL{"http": nil, "https": proxy} {
		got, err := roleProxy(http.ProxyURL(proxy))(&http.Request{URL: &url.URL{Scheme: scheme, Host: "role.invalid"}})
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}
