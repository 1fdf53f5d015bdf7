package install

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"
)

const (
	// hubVariable makes the test binary a hub that serves the folder it names.
	hubVariable = "INSTALL_TEST_HUB"
	subnet      = "192.0.2."
	hubIP       = subnet + "254"
)

// A network is a bridge in the namespace of a hub, which also serves dist over HTTP.
type network struct {
	rootfs string
	hub    int
	hosts  int
}

func serveAsHub(dir string) {
	listener, err := net.Listen("tcp4", ":80")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening")
	server := http.Server{Handler: http.FileServer(http.Dir(dir)), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	n := &network{rootfs: prepare(t)}
	hub := exec.Command("/proc/self/exe")
	hub.Env, hub.Stderr = []string{hubVariable + "=" + dist}, os.Stderr
	hub.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	out, err := hub.StdoutPipe()
	if err == nil {
		err = hub.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = hub.Process.Kill()
		_ = hub.Wait()
	})
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatalf("the hub did not start: %v", err)
	}
	n.hub = hub.Process.Pid
	n.configure(t, "ip link add hub up type bridge; ip address add "+hubIP+"/24 dev hub")
	return n
}

func (n *network) configure(t *testing.T, script string) {
	t.Helper()
	mustLocal(t, "nsenter", "--target", strconv.Itoa(n.hub), "--net", "sh", "-ec", script)
}

func (n *network) connect(t *testing.T, h *host) {
	t.Helper()
	n.hosts++
	h.ip = subnet + strconv.Itoa(n.hosts)
	n.configure(t, fmt.Sprintf("ip link add port%d up master hub type veth peer name eth0 netns %d", n.hosts, h.pid))
	h.run(t, "ip link set lo up; ip address add "+h.ip+"/24 dev eth0; ip link set eth0 up")
}
