package helmchart

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// maxStatic is well above what fits into a release's record.
const maxStatic = 8 * limited.MiB

var getStatic = serverapi.Route[string, []byte]{Path: "/v1/static", Access: model.Servers}

// Static is the servers' folder server/static.
type Static struct {
	Dir string
	API *serverapi.Client
	// Servers returns the URLs of all that are known.
	Servers func() []string
}

// Serve lets the other servers read this one's files.
func (s Static) Serve(mux *serverapi.Mux) {
	getStatic.Serve(mux, func(_ context.Context, path string) ([]byte, error) { return s.readOwn(path) })
}

// Read returns this server's file, or else another's: any server may come to lead.
func (s Static) Read(ctx context.Context, path string) ([]byte, error) {
	data, err := s.readOwn(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return data, err
	}
	for _, data := range getStatic.CallAll(ctx, s.API, s.Servers(), path) {
		return data, nil
	}
	return nil, fmt.Errorf("no server has server/static/%s in its data dir; put the chart there", path)
}

// Agree fails if a server that answers has another file of that name. Otherwise each change of leader could upgrade a release, or downgrade it.
func (s Static) Agree(ctx context.Context, path string, data []byte) error {
	for url, theirs := range getStatic.CallAll(ctx, s.API, s.Servers(), path) {
		if !bytes.Equal(data, theirs) {
			return fmt.Errorf("the server at %s has another server/static/%s; make the copies equal, or keep only one", url, path)
		}
	}
	return nil
}

// readOwn follows no link out of the folder.
func (s Static) readOwn(path string) ([]byte, error) {
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; name a file inside server/static", err)
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() == 0 || limited.Size(info.Size()) > maxStatic {
		return nil, fmt.Errorf("server/static/%s is not a chart's archive of at most %s; make one with `helm package`", path, maxStatic)
	}
	return io.ReadAll(io.LimitReader(file, int64(maxStatic)))
}
