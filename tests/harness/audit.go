package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	auditClients = 6
	auditPace    = 20 * time.Millisecond
	// appendOne makes a Role's list one longer each time. All clients send these same bytes.
	appendOne = `[{"op": "add", "path": "/rules/0/resourceNames/-", "value": "x"}]`
)

// An Audit makes the writes that go wrong if they are repeated blindly: creates with generateName, patches
// that append, and deletes. It makes each in a single attempt.
type Audit struct {
	kube    kubernetes.Interface
	name    string
	began   time.Time
	cancel  context.CancelFunc
	clients sync.WaitGroup

	mu       sync.Mutex
	findings Findings
	rounds   [auditClients]int
	// kept names the ConfigMaps that must exist, and history holds the patches with the lengths that they returned.
	kept    map[string]bool
	history []porcupine.Operation
}

// Findings is what an Audit has seen.
type Findings struct {
	Writes int
	// Failed has the errors that clients got. Wrong describes writes that were lost or made twice, and may follow from those.
	Failed, Wrong []error
}

// counter has a call's input say whether it appends, and its output how long the list then is.
var counter = porcupine.Model{
	Init: func() any { return 1 },
	Step: func(state, appends, length any) (bool, any) {
		if appends.(bool) {
			return length == state.(int)+1, length
		}
		return length == state, state
	},
}

// StartAudit writes through this server until Stop, or the end of the test.
func (s *Server) StartAudit(t testing.TB) *Audit {
	t.Helper()
	a := &Audit{kube: s.Kube(t), name: "audit-" + strings.ToLower(rand.Text()), began: time.Now(), kept: map[string]bool{}}
	_, err := a.kube.RbacV1().Roles(metav1.NamespaceDefault).Create(t.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{Name: a.name},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get"}, ResourceNames: []string{"x"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	var ctx context.Context
	ctx, a.cancel = context.WithCancel(t.Context())
	for client := range auditClients {
		a.clients.Go(func() {
			for round, ticks := 0, time.Tick(auditPace); ctx.Err() == nil; round++ {
				if client%2 == 0 {
					a.patch(client)
				} else {
					a.create(round%2 == 0)
				}
				a.locked(func() { a.rounds[client]++ })
				<-ticks
			}
		})
	}
	t.Cleanup(a.clients.Wait)
	return a
}

func (a *Audit) locked(do func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	do()
}

// write reports whether a request succeeded.
func (a *Audit) write(request *rest.Request, into runtime.Object) bool {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	err := request.Namespace(metav1.NamespaceDefault).MaxRetries(0).Do(ctx).Into(into)
	a.locked(func() {
		if a.findings.Writes++; err != nil {
			a.findings.Failed = append(a.findings.Failed, err)
		}
	})
	return err == nil
}

func (a *Audit) patch(client int) {
	start, role := time.Since(a.began), &rbacv1.Role{}
	if a.write(a.kube.RbacV1().RESTClient().Patch(types.JSONPatchType).Resource("roles").Name(a.name).Body([]byte(appendOne)), role) {
		a.note(client, true, start, role)
	}
}

func (a *Audit) note(client int, appends bool, start time.Duration, role *rbacv1.Role) {
	op := porcupine.Operation{ClientId: client, Input: appends, Output: len(role.Rules[0].ResourceNames), Call: int64(start), Return: int64(time.Since(a.began))}
	a.locked(func() { a.history = append(a.history, op) })
}

func (a *Audit) create(keep bool) {
	core, made := a.kube.CoreV1().RESTClient(), &corev1.ConfigMap{}
	wanted := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "audit-" + strings.ToLower(rand.Text()), Labels: map[string]string{a.name: ""}}}
	switch {
	case !a.write(core.Post().Resource("configmaps").Body(wanted), made):
	case keep:
		a.locked(func() { a.kept[made.Name] = true })
	default: // a delete that is made twice fails, and a create that comes late brings the object back
		a.write(core.Delete().Resource("configmaps").Name(made.Name), &metav1.Status{})
	}
}

// WaitMore waits until each client has finished n further rounds.
func (a *Audit) WaitMore(t testing.TB, n int) {
	t.Helper()
	var before, now [auditClients]int
	a.locked(func() { before = a.rounds })
	Eventually(t, fmt.Sprintf("each client has written %d more times", n), func(context.Context) error {
		a.locked(func() { now = a.rounds })
		for client := range now {
			if now[client] < before[client]+n {
				return fmt.Errorf("client %d has written %d times", client, now[client]-before[client])
			}
		}
		return nil
	})
}

// Stop waits for the writes in flight, and compares what is stored with what the clients were told.
func (a *Audit) Stop(t testing.TB) Findings {
	t.Helper()
	a.cancel()
	a.clients.Wait()
	wrong := func(format string, args ...any) {
		a.findings.Wrong = append(a.findings.Wrong, fmt.Errorf(format, args...))
	}

	list, err := a.kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{LabelSelector: a.name})
	require.NoError(t, err)
	for _, item := range list.Items {
		if !a.kept[item.Name] {
			wrong("%s exists, though it was deleted or no client was told of it", item.Name)
		}
		delete(a.kept, item.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(a.kept)) {
		wrong("%s was created, and is missing", name)
	}

	patches, start := len(a.history), time.Since(a.began)
	role, err := a.kube.RbacV1().Roles(metav1.NamespaceDefault).Get(t.Context(), a.name, metav1.GetOptions{})
	require.NoError(t, err)
	a.note(0, false, start, role)
	if result := porcupine.CheckOperationsTimeout(counter, a.history, Deadline); result != porcupine.Ok {
		wrong("%d patches have appended %d items, in a history that is not linearizable (%s)", patches, len(role.Rules[0].ResourceNames)-1, result)
	}
	return a.findings
}
