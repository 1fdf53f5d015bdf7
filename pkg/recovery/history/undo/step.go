package undo

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/pkg/kube/objects"
)

// An Action is what a step does.
type Action string

// The actions.
const (
	Create    Action = "create"
	Overwrite Action = "overwrite"
	// Rebind frees a volume for its claim, which has a new UID.
	Rebind Action = "rebind"
	// Finish gives an object that has been written its owners and its field managers.
	Finish Action = "finish"
	Skip   Action = "skip"
	Refuse Action = "refuse"
)

// A Step is what happens to one object.
type Step struct {
	objects.Ref
	Action Action
	Notes  []string
	// Warning is set if the object does not end up as it was.
	Warning bool

	// version is the API version to write. body is what is created, and patch what changes an object that exists.
	version  string
	body     *objects.Object
	patch    []byte
	owners   []owner
	managers []metav1.ManagedFieldsEntry
	// needs lists the objects that have to be there first.
	needs []objects.Ref
}

// An owner has no UID until it has been created.
type owner struct {
	ref       objects.Ref
	reference metav1.OwnerReference
}

func (s *Step) warn(note string) { s.Notes, s.Warning = append(s.Notes, note), true }

func (s *Step) refuse(reason string) { s.Action, s.Notes = Refuse, []string{reason} }

// stages orders resources so that nothing starts before what it uses, and nothing is judged by rules that came after it.
// A controller finds its Secrets and claims before it sees the object for which it would make new ones.
var stages = [][]string{
	{"namespaces", "customresourcedefinitions"},
	{"persistentvolumes", "storageclasses", "priorityclasses", "runtimeclasses", "serviceaccounts", "roles", "clusterroles", "networkpolicies"},
	{"secrets", "configmaps", "persistentvolumeclaims", "rolebindings", "clusterrolebindings", "services"},
	otherStage:    nil,
	workloadStage: {"pods", "replicationcontrollers", "replicasets", "deployments", "statefulsets", "daemonsets", "jobs", "cronjobs"},
	{"resourcequotas", "apiservices", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"},
}

const (
	// otherStage is that of custom resources, and of all that stages does not name.
	otherStage = 3
	// workloadStage is that of Pods, and of what makes them.
	workloadStage = 4
)

func (s Step) stage() int {
	stage := slices.IndexFunc(stages, func(resources []string) bool { return slices.Contains(resources, s.Resource.Resource) })
	if _, builtIn := objects.BuiltIn(s.Resource); !builtIn || stage < 0 {
		return otherStage
	}
	return stage
}

// Writes reports whether the step changes the cluster.
func (s Step) Writes() bool { return s.Action != Skip && s.Action != Refuse }
