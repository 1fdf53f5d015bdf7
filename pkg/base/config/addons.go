package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// An Addon is a part that is on or off for the whole cluster, by its word in --enable and --disable.
type Addon string

// The add-ons.
const (
	HelmController Addon = "helm-controller"
	LocalStorage   Addon = "local-storage"
	MetricsServer  Addon = "metrics-server"
	NetworkPolicy  Addon = "network-policy"
	ServiceLB      Addon = "servicelb"
)

// String returns its word.
func (a Addon) String() string { return string(a) }

// AllAddons lists them, sorted.
var AllAddons = []Addon{HelmController, LocalStorage, MetricsServer, NetworkPolicy, ServiceLB}

// AddonChoice holds the add-ons that one server's settings name. Both lists are sorted, and share none.
type AddonChoice struct{ Enable, Disable []Addon }

// otherParts are the remaining words that people give to K3s's --disable. Of these, quorate has the first three.
var otherParts = []string{"coredns", "flannel", "kube-proxy", "traefik", "runtimes", "cloud-controller"}

func addonWords() (words []string) {
	for _, a := range AllAddons {
		words = append(words, string(a))
	}
	return words
}

func parseAddon(word string) (Addon, error) {
	if !slices.Contains(AllAddons, Addon(word)) {
		return "", fmt.Errorf("%s is not an add-on that can be enabled (accepted: %s)", quote(word), strings.Join(addonWords(), ", "))
	}
	return Addon(word), nil
}

func disablePart(d *draft, word string) error {
	switch {
	case slices.Contains(AllAddons, Addon(word)):
		d.Addons.Disable = append(d.Addons.Disable, Addon(word))
	case word == "coredns":
		d.Disable.CoreDNS = true
	case word == "flannel":
		d.disableFlannel = true
	case word == "kube-proxy":
		d.Runtime.DisableKubeProxy = true
	case !slices.Contains(otherParts, word):
		return fmt.Errorf("there is no add-on %s (accepted: %s); to skip a manifest, put an empty FILE.skip beside it",
			quote(word), strings.Join(slices.Concat(addonWords(), otherParts), ", "))
	}
	return nil
}

// addonSwitches makes K3s's settings disable-WORD, which are other spellings of --disable WORD.
func addonSwitches() (t table) {
	for _, a := range AllAddons {
		t = append(t, setting{name: "disable-" + string(a), foreign: true, binding: binding{toggle, func(d *draft, text string) error {
			off, err := parseBool(text)
			if err == nil && off {
				d.Addons.Disable = append(d.Addons.Disable, a)
			}
			return err
		}}})
	}
	return t
}

// completeDisable takes `--disable flannel` to mean `--flannel-backend none`.
func (d *draft) completeDisable() error {
	if !d.disableFlannel {
		return nil
	}
	if d.values["flannel-backend"].source != unset && d.Network.Flannel != FlannelNone {
		return fmt.Errorf("%s asks for %s, but --disable names flannel; remove one", d.where("flannel-backend"), d.Network.Flannel)
	}
	d.Network.Flannel = FlannelNone
	return nil
}

func (d *draft) completeAddons() error {
	choice := &d.Addons
	if d.usesIPVS() && !slices.Contains(choice.Disable, ServiceLB) {
		if slices.Contains(choice.Enable, ServiceLB) {
			return fmt.Errorf("%s: %s; remove one", d.where("enable"), ipvsClash)
		}
		choice.Disable, d.Warnings = append(choice.Disable, ServiceLB), append(d.Warnings, ipvsClash+", so it is disabled")
	}
	slices.Sort(choice.Enable)
	slices.Sort(choice.Disable)
	choice.Enable, choice.Disable = slices.Compact(choice.Enable), slices.Compact(choice.Disable)
	for _, a := range choice.Enable {
		switch {
		case slices.Contains(choice.Disable, a):
			return fmt.Errorf("%s: %s is disabled too; remove one", d.where("enable"), a)
		case a == NetworkPolicy && d.Network.Flannel == FlannelNone:
			return fmt.Errorf("%s: without flannel, NetworkPolicies are your network plugin's job; remove %s", d.where("enable"), a)
		}
	}
	return nil
}

// In that mode, each host would take the other Nodes' addresses for its own.
const ipvsClash = "servicelb cannot work with kube-proxy's proxy-mode=ipvs"

func (d *draft) usesIPVS() bool {
	return slices.Contains(d.Runtime.KubeProxyArgs, Arg{"proxy-mode", "ipvs"})
}

// warnOfAddons is for an agent, which may share a config file with the servers.
func (d *draft) warnOfAddons() {
	if d.usesIPVS() {
		d.Warnings = append(d.Warnings, ipvsClash+"; see to it that a server has --disable servicelb")
	}
	for _, a := range d.Addons.Disable {
		d.Warnings = append(d.Warnings, fmt.Sprintf("%s has no effect on an agent: the servers say which add-ons run", d.where("disable-"+string(a))))
	}
}

func setStoragePath(d *draft, text string) (err error) {
	if d.StoragePath, err = d.host.absolute(text); d.StoragePath == "/" {
		return errors.New("volumes need a folder of their own; name one such as /srv/volumes")
	}
	return err
}
