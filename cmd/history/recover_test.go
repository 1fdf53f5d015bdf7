package history

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/recovery/history"
)

func TestAnEarlierDeletionIsNotTakenForTheLatest(t *testing.T) {
	end := backup.Point{Revision: 20, Time: time.Now()}
	fate := history.Fate{Before: backup.Point{Revision: 10}}
	require.NoError(t, checkDeletion(fate, end.Time.Add(time.Hour)), "the store is up to date")
	fate.Tail = history.Gap{From: end, Cause: "it lacks the rest"}
	require.NoError(t, checkDeletion(fate, end.Time.Add(10*time.Second)), "it only lags")
	require.ErrorContains(t, checkDeletion(fate, end.Time.Add(time.Hour)), "give --at 10")
}
