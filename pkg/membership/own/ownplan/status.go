package ownplan

// Phase says where a server stands with etcd.
type Phase string

// The phases.
const (
	Starting Phase = "Starting"
	Joining  Phase = "Joining"
	Learner  Phase = "Learner"
	Voter    Phase = "Voter"
	// Removed lasts until the server is restarted, and Disabled for as long as it has --disable-etcd.
	Removed  Phase = "Removed"
	Disabled Phase = "Disabled"
	// Retired is Joining while the cluster refuses this server.
	Retired Phase = "Retired"
	// Standby is Joining while the cluster has all the members that it wants.
	Standby Phase = "Standby"
)

// Status is a server's place in etcd.
type Status struct {
	Phase Phase
	// Name is that of its present or last member.
	Name string
	// Text says the same to an operator.
	Text string
	// Retired is set while the cluster bars the server from joining.
	Retired bool
}

// Out reports whether the server will have no member for the rest of its run.
func (s Status) Out() bool { return s.Phase == Removed || s.Phase == Disabled }

// Memberless reports whether the server has no member, and is not about to get one.
func (s Status) Memberless() bool { return s.Out() || s.Phase == Retired || s.Phase == Standby }

// Settled reports whether the server is where it is going to stay.
func (s Status) Settled() bool { return s.Phase == Voter || s.Memberless() }

// AcrossRestart returns what has to be stored when quorate itself restarts the server, if anything.
// Only an operator's restart may bring a removed server back.
func (s Status) AcrossRestart() (staysOut string, store bool) {
	if s.Phase == Removed {
		return s.Text, true
	}
	return "", s.Phase == Voter
}

func disabled(name string) Status {
	return Status{Phase: Disabled, Name: name, Text: "no etcd member (--disable-etcd); serving through the other servers"}
}
