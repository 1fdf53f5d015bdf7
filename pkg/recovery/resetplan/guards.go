package resetplan

import (
	"errors"
	"fmt"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
)

// CheckReset refuses a reset of a data dir that is fenced, or that has just had one.
func CheckReset(own state.Contents, copying bool) error {
	if err := checkNotFenced(own.Fence); err != nil && !copying {
		return err
	}
	// Left in a config file, the flag would otherwise reset at every restart.
	if own.Reset != 0 && own.Reset == own.Peers.ClusterID && (!copying || own.Copied) {
		return errors.New("this server has been reset and not started since; start it without --cluster-reset")
	}
	return nil
}

// CheckRestore is CheckReset for a restore. request stands for its flags, and intact
// says whether the data dir has sound keys and a member.
func CheckRestore(own state.Contents, request string, intact, copying bool) error {
	if intact && own.Restored == request {
		return errors.New("this server has been restored with these flags and not started since; " +
			"start it without the --cluster-reset flags, also in config.yaml")
	}
	if copying {
		return nil
	}
	return checkNotFenced(own.Fence)
}

// checkNotFenced refuses to bring a cluster back to life here that may be serving elsewhere.
func checkNotFenced(m model.Migration) error {
	if m.Export.Fenced {
		return fmt.Errorf("%s; use the new servers, or if they have never served, run `quorate migrate abort` first", m.Export.Explain())
	}
	return nil
}
