package controlplane

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func planeWith(t *testing.T, args string) ControlPlane {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"plain": "jwt: []", "anonymous": "anonymous: {enabled: true}", "broken": "jwt: ["} {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	args = strings.NewReplacer("API:", "--kube-apiserver-arg=", "KCM:", "--kube-controller-manager-arg=").Replace(args)
	cfg, err := config.LoadServer(strings.Fields("--config /dev/null -d data --node-name a --node-ip 192.0.2.1 "+args), config.ThisHost())
	require.NoError(t, err)
	return New(cfg)
}

func TestOwnFlagsGiveWay(t *testing.T) {
	for args, want := range map[string]struct{ with, without string }{
		"":                                    {"--anonymous-auth=false", "node-cidr-mask-size"},
		"API:authorization_config=plain":      {"--anonymous-auth=false", "--authorization-mode"},
		"API:authentication-config=plain":     {"--anonymous-auth=false", "--advertise-port"},
		"API:authentication-config=anonymous": {"--authorization-mode", "--anonymous-auth"},
		"API:disable-admission-plugins=A,NodeRestriction":        {"--authorization-mode", "--enable-admission-plugins"},
		"KCM:cluster-signing-cert-file=a":                        {"--cluster-signing-cert-file", "-serving-key-file"},
		"--advertise-port 443":                                   {"--advertise-port=443", "--secure-port=443"},
		"--cluster-cidr 10.42.0.0/25":                            {"--node-cidr-mask-size-ipv4=27", "ipv6"},
		"--cluster-cidr 10.42.0.0/24,fd00::/40":                  {"--node-cidr-mask-size-ipv6=56", "ipv4"},
		"--cluster-cidr 10.42.0.0/25 KCM:node-cidr-mask-size=26": {"--node-cidr-mask-size=26", "ipv4"},
	} {
		t.Run(args, func(t *testing.T) {
			plane := planeWith(t, args)
			require.NoError(t, plane.CheckArgs())
			var all string
			for _, p := range plane.Programs("") {
				all += strings.Join(p.Args(), " ") + " "
			}
			require.Contains(t, all, want.with)
			require.NotContains(t, all, want.without)
		})
	}
}

func TestArgumentsThatWouldCrashAProgram(t *testing.T) {
	for args, want := range map[string]string{
		"API:authorization-config=plain API:authorization-mode=RBAC":       "cannot go with authorization-mode",
		"API:authentication-config=plain API:oidc-client-id=a":             "cannot go with oidc-client-id",
		"API:authentication-config=anonymous API:anonymous-auth=true":      "cannot go with anonymous-auth",
		"API:audit-policy-file=absent":                                     "put the file there first",
		"API:authorization-config=broken":                                  "not a YAML or JSON object",
		"KCM:node-cidr-mask-size=12":                                       "give 16 to 32",
		"--cluster-cidr 10.42.0.0/16,fd00::/56 KCM:node-cidr-mask-size=24": "two IP families",
	} {
		t.Run(args, func(t *testing.T) { require.ErrorContains(t, planeWith(t, args).CheckArgs(), want) })
	}
}

func TestArgumentsThatLeaveTheElectionToTheProgram(t *testing.T) {
	for args, want := range map[string]bool{
		"": false, "KCM:node-monitor-period=1s KCM:feature-gates=A=true": false,
		"KCM:leader-elect=false": true, "KCM:leader_elect_lease_duration=30s": true, "KCM:enable-leader-migration=true": true,
		"KCM:kubeconfig=plain": true, "KCM:feature-gates=CoordinatedLeaderElection=true": true, "--kube-scheduler-arg=config=plain": true,
	} {
		t.Run(args, func(t *testing.T) {
			require.Equal(t, want, slices.ContainsFunc(planeWith(t, args).Programs(""), Program.ElectsItself))
		})
	}
}
