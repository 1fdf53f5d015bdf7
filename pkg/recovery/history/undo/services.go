package undo

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quorate.dev/quorate/pkg/kube/objects"
)

// taken holds which Service has each cluster IP and node port.
type taken struct {
	addresses map[string]objects.Ref
	ports     map[int64]objects.Ref
}

func takenBy(live map[objects.Ref]*objects.Object) taken {
	t := taken{map[string]objects.Ref{}, map[int64]objects.Ref{}}
	for r, o := range live {
		if r.Resource != objects.Services {
			continue
		}
		for _, address := range clusterIPs(o) {
			t.addresses[address] = r
		}
		eachNodePort(o, func(port int64) bool {
			t.ports[port] = r
			return true
		})
	}
	return t
}

// clusterIPs returns none for a headless Service.
func clusterIPs(service *objects.Object) []string {
	if text(service, "spec", "clusterIP") == "None" {
		return nil
	}
	addresses, _, _ := unstructured.NestedStringSlice(service.Object, "spec", "clusterIPs")
	return addresses
}

// eachNodePort takes out of a Service the node ports for which keep returns false.
func eachNodePort(service *objects.Object, keep func(port int64) bool) {
	visit := func(holder any, field string) {
		fields, _ := holder.(map[string]any)
		if port, ok := fields[field].(int64); ok && !keep(port) {
			delete(fields, field)
		}
	}
	visit(service.Object["spec"], "healthCheckNodePort")
	ports, _, _ := unstructured.NestedFieldNoCopy(service.Object, "spec", "ports")
	list, _ := ports.([]any)
	for _, port := range list {
		visit(port, "nodePort")
	}
}

// keepPorts gives up the node ports that another Service has now.
func (t taken) keepPorts(step *Step) {
	eachNodePort(step.body, func(port int64) bool {
		holder, ok := t.ports[port]
		if ok && holder != step.Ref {
			step.warn(fmt.Sprintf("it gets another node port, as %s has %d", holder.Arguments(), port))
		}
		return !ok || holder == step.Ref
	})
}

// keepAddresses gives a new Service its old cluster IPs, if all are free.
func (t taken) keepAddresses(step *Step, stored *objects.Object) {
	addresses := clusterIPs(stored)
	for _, address := range addresses {
		if holder, ok := t.addresses[address]; ok {
			step.warn(fmt.Sprintf("it gets another cluster IP, as %s has %s", holder.Arguments(), address))
			return
		}
	}
	if len(addresses) > 0 {
		_ = unstructured.SetNestedField(step.body.Object, addresses[0], "spec", "clusterIP") // spec is a map, as it held them
		_ = unstructured.SetNestedStringSlice(step.body.Object, addresses, "spec", "clusterIPs")
	}
}
