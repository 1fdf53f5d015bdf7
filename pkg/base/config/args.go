package config

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
)

// argSyntax takes NAME, NAME=VALUE, NAME = VALUE and NAME VALUE, with or without dashes in front.
var argSyntax = regexp.MustCompile(`(?s)^-*([A-Za-z0-9][\w.-]*)((?:=|[ \t]+(?:=[ \t]*)?)(.*))?$`)

// parseArg never repeats the text in an error, since the value may be a credential.
func parseArg(text string) (Arg, error) {
	parts := argSyntax.FindStringSubmatch(text)
	switch {
	case parts == nil:
		return Arg{}, errors.New("this is not a flag; write NAME=VALUE")
	case parts[2] == "":
		return Arg{parts[1], "true"}, nil
	}
	return Arg{parts[1], parts[3]}, nil
}

// managed lists the flags of one program that quorate must set itself.
type managed []struct {
	// patterns are those of path.Match.
	patterns []string
	remedy   string
}

var etcdManaged = managed{
	{[]string{"name"}, "use --node-name"},
	{[]string{"data-dir", "wal-dir"}, "use --data-dir"},
	{[]string{"initial-cluster*", "force-new-cluster", "discovery*"}, "use --cluster-init or --server"},
	{[]string{"listen-peer-urls", "listen-client-urls", "listen-client-http-urls", "*advertise*-urls"}, "use --node-ip"},
	{[]string{"*cert-file", "*key-file", "*trusted-ca-file", "*client-cert-auth", "*auto-tls"},
		"remove it, as etcd always uses mutual TLS with the cluster's CAs"},
	{[]string{"strict-reconfig-check", "max-learners"}, "remove it, as safe membership changes depend on it"},
	{[]string{"config-file"}, "give each of the file's settings as an --etcd-arg"},
	{[]string{"log-outputs"}, "use --log"},
}

var kubeletManaged = managed{
	{[]string{"hostname-override"}, "use --node-name"},
	{[]string{"node-ip"}, "use --node-ip"},
	{[]string{"container-runtime-endpoint"}, "use --container-runtime-endpoint"},
	{[]string{"config"}, "put your settings in a folder of .conf files and pass config-dir"},
}

var apiServerManaged = managed{
	{[]string{"etcd-servers"}, "use --cluster-init or --server, as embedded etcd is the only datastore"},
	{[]string{"secure-port"}, "use --https-listen-port"},
	{[]string{"bind-address"}, "use --bind-address"},
}

func (m managed) parseArg(text string) (Arg, error) {
	arg, err := parseArg(text)
	if err != nil {
		return Arg{}, err
	}
	// Kubernetes reads an underscore in a flag's name as a hyphen.
	name := strings.ReplaceAll(arg.Name, "_", "-")
	for _, group := range m {
		for _, pattern := range group.patterns {
			if matched, _ := path.Match(pattern, name); matched {
				return Arg{}, fmt.Errorf("quorate manages %s itself; %s", arg.Name, group.remedy)
			}
		}
	}
	return arg, nil
}
