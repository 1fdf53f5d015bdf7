package recovery

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
)

// A moment is a cluster at one time: its secrets, and the records that a backup of then holds.
type moment struct {
	cluster.Sealed
	records records
}

func momentOf(t *testing.T, s cluster.Sealed) *moment {
	bootstrap, err := s.Seal()
	require.NoError(t, err)
	return &moment{s, records{Contents: cluster.Contents{Bootstrap: bootstrap}}}
}

func withToken(s cluster.Sealed, password string) cluster.Sealed {
	s.Secrets.Tokens = s.Secrets.Tokens.Rotated(model.Password{Access: model.ServerToken, Text: password})
	return s
}

func withNewCAs(t *testing.T, s cluster.Sealed, password string) cluster.Sealed {
	next, err := pki.NewAuthorities(time.Now())
	require.NoError(t, err)
	s.Secrets.Authorities = keyring.BeginCAs(s.Secrets.Authorities, next.Signers(), "a new seal key", nil, time.Now())
	return withToken(s, password)
}

// memory is what a sound data dir of that time remembers.
func (m *moment) memory() memory {
	s := m.Secrets
	remembered := memory{fingerprint: identity.Fingerprint(s.Authorities), sealKeys: s.SealKeys(), password: s.Tokens.Passwords[model.ServerToken]}
	remembered.Contents = state.Contents{Server: state.Server{Node: "a", Settings: m.Settings}, Tokens: s.Tokens}
	if s.Ring.Serial != 0 {
		remembered.keyring = &s.Authorities
	}
	return remembered
}

// unsealed opens the backup of a moment, in a store whose last point is latest, which may be nil.
func (m *moment) unsealed(password string, latest *moment, remembered ...memory) (source, error) {
	s := source{records: m.records}
	err := s.unseal(token.Token{Password: password}, remembered, "", time.Now(), func(string) (*later, error) {
		if latest == nil {
			return nil, nil
		}
		return &later{records: latest.records}, nil
	})
	return s, err
}

func TestWhatOpensABackupAndWhichSecretsAreThenInForce(t *testing.T) {
	t.Parallel()
	first := momentOf(t, newSealed(t))
	newToken := momentOf(t, withToken(first.Sealed, "now"))
	newCAs := momentOf(t, withNewCAs(t, first.Sealed, "after"))
	other := momentOf(t, withToken(newSealed(t), "other"))
	onlyKeys, onlyTokenFile := memory{sealKeys: first.Secrets.SealKeys()}, memory{password: "now"}
	const wrongToken = "the token does not open this backup; give --token"

	for name, tc := range map[string]struct {
		point, latest *moment
		token         string
		dataDir       memories
		// want has the secrets in force, and says is a line of the plan.
		want          *moment
		says, refusal string
	}{
		"its own token":                      {point: first, token: "then", want: first, says: "is valid again"},
		"a wrong token":                      {point: first, token: "wrong", refusal: wrongToken},
		"the agent token":                    {point: first, token: "agent", refusal: wrongToken},
		"a later token, and a lone snapshot": {point: first, token: "now", refusal: wrongToken},
		"an earlier token":                   {point: newToken, token: "then", refusal: wrongToken},
		"a later token, and later backups":   {point: first, latest: newToken, token: "now", want: newToken, says: "the old one stays out"},
		"the old token, and later backups":   {point: first, latest: newToken, token: "then", want: newToken, says: "the old one stays out"},

		"a data dir alone":               {point: first, dataDir: memories{first.memory()}, want: first},
		"a data dir that saw a rotation": {point: first, dataDir: memories{newToken.memory()}, want: newToken, says: "the old one stays out"},
		"a data dir that missed one":     {point: newToken, dataDir: memories{first.memory()}, want: newToken},
		"a data dir with only its keys":  {point: newToken, dataDir: memories{onlyKeys}, want: newToken},
		"keys, and a newer token file":   {point: first, dataDir: memories{onlyTokenFile, onlyKeys}, want: newToken},
		"an identity that was set aside": {point: first, dataDir: memories{{}, newToken.memory()}, want: newToken},
		"a data dir, and a wrong token":  {point: first, token: "wrong", dataDir: memories{first.memory()}, refusal: "correct --token, or leave it out"},

		"another cluster's data dir":      {point: first, dataDir: memories{other.memory()}, refusal: wrongToken},
		"that, and the right token":       {point: first, token: "then", dataDir: memories{other.memory()}, want: first},
		"another cluster's later backups": {point: first, latest: other, token: "then", refusal: "not those of the same cluster"},

		"new CAs, and the new token":    {point: first, latest: newCAs, token: "after", want: newCAs, says: "The rotation stays in force"},
		"new CAs that the data dir has": {point: first, dataDir: memories{newCAs.memory()}, want: newCAs, says: "The rotation stays in force"},
		"new CAs, and the old token":    {point: first, latest: newCAs, token: "then", want: first, says: "The old CAs and tokens come back"},
		"old keys do not open new CAs":  {point: newCAs, dataDir: memories{first.memory()}, refusal: wrongToken},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := tc.point.unsealed(tc.token, tc.latest, tc.dataDir...)
			if tc.refusal != "" {
				require.ErrorContains(t, err, tc.refusal)
				return
			}
			require.NoError(t, err)
			require.Equal(t, tc.point.Secrets.Tokens, s.sealed.Secrets.Tokens)
			require.Equal(t, tc.want.Secrets.Tokens.Passwords, s.newest.Tokens.Passwords)
			require.Equal(t, tc.want.Secrets.CAHashes(), s.newest.CAHashes())
			p := plan{source: s, remembersTokens: tc.dataDir.hasTokens()}
			require.Equal(t, tc.latest == newCAs && tc.want == first, p.refusal() != nil, "only the return of old CAs needs consent")
			if tc.says != "" {
				require.Contains(t, strings.Join(p.describe(time.Now()), "\n"), tc.says)
			}
		})
	}
}

func TestNewCAsWithoutTheirTokensGetFreshOnes(t *testing.T) {
	first := newSealed(t)
	rotated := withNewCAs(t, first, "after").Secrets
	newest := memories{{keyring: &rotated.Authorities}}.newest(first.Secrets)
	require.Equal(t, rotated.CAHashes(), newest.CAHashes())
	for access, password := range first.Secrets.Tokens.Passwords {
		require.False(t, newest.Tokens.Is(access, password), "the old %s token would open the new keys", access)
	}
}

func TestSecretsUnderADroppedKeyStayReadable(t *testing.T) {
	t.Parallel()
	first := momentOf(t, newSealed(t))
	rotated := first.Sealed
	rotated.Secrets.Authorities = keyring.BeginKey(rotated.Secrets.Authorities, time.Now())
	for rotated.Secrets.Ring.KeyPhase != "" {
		rotated.Secrets.Authorities = keyring.AdvanceKey(rotated.Secrets.Authorities, time.Now())
	}
	require.Len(t, rotated.Secrets.SecretsKeys(), 1)

	s, err := first.unsealed("then", momentOf(t, rotated))
	require.NoError(t, err)
	require.Equal(t, append(rotated.Secrets.SecretsKeys(), first.Secrets.SecretsKeys()...), s.newest.SecretsKeys(), "the new key writes, and the old one reads")
	require.Equal(t, pki.Reencrypting, s.newest.Ring.KeyPhase)
	require.Contains(t, strings.Join(plan{source: s}.describeKeys(), "\n"), "rewrite them under the new key")
}

func TestARestoreNeverTurnsEncryptionOffByItself(t *testing.T) {
	t.Parallel()
	sealed := newSealed(t)
	plain := momentOf(t, sealed)
	sealed.Settings.SecretsEncryption = true
	encrypting := momentOf(t, sealed)
	at := func(m *moment, stage encryption.Stage) *moment {
		changed := *m
		changed.records.encryption.Stage = stage
		return &changed
	}
	foreign := encrypting.memory()
	foreign.fingerprint = "another cluster"

	for name, tc := range map[string]struct {
		point, latest *moment
		dataDir       memories
		want          bool
	}{
		"never on":                         {point: plain},
		"on from the start":                {point: encrypting, want: true},
		"turned on since it was sealed":    {point: at(plain, encryption.Done), want: true},
		"turned off since it was sealed":   {point: at(encrypting, encryption.Off)},
		"on in later backups":              {point: at(plain, encryption.Off), latest: at(plain, encryption.Rewriting), want: true},
		"off only in later backups":        {point: encrypting, latest: at(plain, encryption.Off), want: true},
		"on in the data dir":               {point: plain, dataDir: memories{encrypting.memory()}, want: true},
		"on in the last sound identity":    {point: plain, dataDir: memories{{}, encrypting.memory()}, want: true},
		"on only in an older identity":     {point: plain, dataDir: memories{plain.memory(), encrypting.memory()}},
		"on in another cluster's data dir": {point: plain, dataDir: memories{foreign}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, err := tc.point.unsealed("then", tc.latest, tc.dataDir...)
			require.NoError(t, err)
			require.Equal(t, tc.want, s.sealed.Settings.SecretsEncryption)
		})
	}
}

func TestThePlanSaysWhatIsLost(t *testing.T) {
	for want, p := range map[string]plan{
		"This drops whatever the cluster accepted later":     {},
		"The copy lacks whatever the cluster accepted later": {request: config.Restore{Copy: true}},
		"and 7 keys were written in that time":               {source: source{later: &later{changed: 7}}},
		"The later backups cannot be read: no access":        {source: source{laterErr: errors.New("no access")}},
		"give --cluster-reset-restore-to 30m":                {request: config.Restore{To: config.Target{Revision: 30}}},
		"present data will be moved aside":                   {replacesData: true},
		"Warning: x.delta is cut; other files took":          {skipped: []error{errors.New("x.delta is cut")}},
		"Warning: this rests on 2 files, beginning with x":   {suspects: []string{"x", "y"}},
	} {
		require.Contains(t, strings.Join(p.describe(time.Now()), "\n"), want)
	}
}

func TestABundleGoesOnlyIntoAnUnusedDataDir(t *testing.T) {
	imported := state.Contents{Established: true, Peers: model.Roster{Origin: "this"}}
	interrupted := imported
	interrupted.Restoring = true
	for name, tc := range map[string]struct {
		stored  state.Contents
		hasData bool
		want    importVerdict
	}{
		"empty":                    {want: mayImport},
		"a server's":               {state.Contents{Established: true}, false, dirInUse},
		"an agent's or a member's": {state.Contents{}, true, dirInUse},
		"from another export":      {state.Contents{Established: true, Peers: model.Roster{Origin: "other"}}, true, dirInUse},
		"run twice":                {imported, true, importedAlready},
		"killed halfway":           {interrupted, true, mayImport},
	} {
		require.Equal(t, tc.want, judgeImport(tc.stored, "this", tc.hasData), name)
	}
}
