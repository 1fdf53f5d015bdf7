package backup

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnImageIsCheckedInPiecesOfAnySize(t *testing.T) {
	database := bytes.Repeat([]byte("page"), 256)
	sum := sha256.Sum256(database)
	image := slices.Concat(database, sum[:])
	for _, piece := range []int{1, 31, 32, 33, 1024, 4096} {
		check := func(data []byte) (int64, error) {
			c := newImageCheck()
			for p := range slices.Chunk(data, piece) {
				_, _ = c.Write(p)
			}
			return c.result()
		}
		size, err := check(image)
		require.NoError(t, err)
		require.EqualValues(t, len(database), size)
		_, err = check(image[:len(image)-1])
		require.ErrorContains(t, err, "cut short")
		_, err = check(slices.Concat([]byte("P"), image[1:]))
		require.ErrorIs(t, err, errChecksum)
	}
}
