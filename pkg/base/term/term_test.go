package term

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyAYesGoesAhead(t *testing.T) {
	for answer, want := range map[string]bool{"yes\n": true, " Y \r\n": true, "yes": true, "no\n": false, "yes?\n": false, "\nyes\n": false, "": false} {
		var out strings.Builder
		require.Equal(t, want, GoAhead(t.Context(), strings.NewReader(answer), &out), "%q", answer)
		require.Equal(t, "Go ahead? Type yes: ", out.String())
	}
}

func TestAnInterruptIsNoAnswer(t *testing.T) {
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.False(t, GoAhead(ctx, silent, io.Discard))
}
