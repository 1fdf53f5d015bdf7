package sim

const (
	pairingDir = "pkg/cluster/witness/pairing/"
	standinDir = "pkg/etcd/standin/"
	twoWriters = "applies another entry at index|writes alone"
)

// ofTwoVoters has one for each rule of packages pairing and standin.
var ofTwoVoters = map[string]mutant{
	"a claim counts without the witness's answer": {[]edit{
		{pairingDir + "alone.go", "Swap(ctx, tag, record); err != nil {", "Swap(ctx, tag, record); false {"},
	}, twoWriters},
	"the witness takes a write that comes late": {[]edit{
		{pairingDir + "register.go", "if tag != r.tag() {", "if false {"},
	}, twoWriters},
	"a voter holds a pairing before it has stored an entry under it": {[]edit{
		{pairingDir + "agree.go", "revision, err := v.world.Commit(ctx)", "revision, err := int64(0), error(nil)"},
	}, twoWriters},
	"a server that has started holds the pairing on its disk": {[]edit{
		{pairingDir + "voter.go", "state{saved: saved, nonce:", "state{saved: saved, held: true, nonce:"},
	}, twoWriters},
	"a proposal that comes late is taken": {[]edit{
		{pairingDir + "voter.go", "if nonce != v.nonce {", "if false {"},
	}, twoWriters},
	"a pairing is opened before the last is given up": {[]edit{
		{pairingDir + "agree.go", `if s.saved != (Saved{}) || offer.Saved != "" {`, "if false {"},
	}, twoWriters},
	"a server that has won pairs again": {[]edit{
		{pairingDir + "voter.go", "if s.won {", "if false {"},
	}, twoWriters},
	"a witness that has restarted keeps a pairing open": {[]edit{
		{pairingDir + "register.go", "stored.Closed = stored.Winner == 0", ""},
	}, twoWriters},
	"a witness that was wiped grants": {[]edit{
		{pairingDir + "record.go", "case r.Pairing != p.ID:", `case r.Pairing == "":` + "\nreturn nil\ncase r.Pairing != p.ID:"},
	}, twoWriters},
	"a reset leaves the pairing open": {[]edit{
		{pairingDir + "record.go", "record.Closed = true", ""},
	}, "reset"},
	"a survivor overlooks its own removal in its log": {[]edit{
		{standinDir + "standin.go", "return addsVoter || removesSelf", "return addsVoter || (removesSelf && false)"},
	}, twoWriters + "|raft panics"},
	"a survivor overlooks a third voter in its log": {[]edit{
		{standinDir + "standin.go", "return addsVoter || removesSelf", "return (addsVoter && false) || removesSelf"},
	}, twoWriters + "|raft panics"},
	"a survivor keeps sending to the other voter": {[]edit{
		{standinDir + "run.go", "\t\tm.Mute()\n", ""},
	}, twoWriters + "|raft panics"},
}
