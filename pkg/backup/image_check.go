package backup

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"io"
)

// An imageCheck verifies an image as that is written to it.
type imageCheck struct {
	hash hash.Hash
	size int64
	// tail is the last bytes so far, which are the checksum if no more come.
	tail []byte
}

func newImageCheck() *imageCheck { return &imageCheck{hash: sha256.New()} }

func (c *imageCheck) Write(p []byte) (int, error) {
	c.size, c.tail = c.size+int64(len(p)), append(c.tail, p...)
	if n := len(c.tail) - sha256.Size; n > 0 {
		c.hash.Write(c.tail[:n])
		c.tail = append(c.tail[:0], c.tail[n:]...)
	}
	return len(p), nil
}

// result returns the size of the database.
func (c *imageCheck) result() (int64, error) {
	size, err := databaseSize(c.size)
	if err == nil && !bytes.Equal(c.tail, c.hash.Sum(nil)) {
		return 0, errChecksum
	}
	return size, err
}

func databaseSize(image int64) (int64, error) {
	size := image - sha256.Size
	if size <= 0 || size%512 != 0 {
		return 0, damaged("it is cut short, or no etcd snapshot")
	}
	return size, nil
}

// checkImage returns the size of the database in an image.
func checkImage(image *io.SectionReader) (int64, error) {
	if _, err := databaseSize(image.Size()); err != nil {
		return 0, err
	}
	check := newImageCheck()
	if _, err := io.Copy(check, io.NewSectionReader(image, 0, image.Size())); err != nil {
		return 0, err
	}
	return check.result()
}
