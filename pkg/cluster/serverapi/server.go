package serverapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi/connlimit"
)

const (
	maxBody = 1 << 20
	// maxOpenBody and maxOpenHeaders are for the routes that are open to all, whose requests wait in memory.
	maxOpenBody    = 1 << 10
	maxOpenHeaders = 32
	// handlerTimeout bounds every route.
	handlerTimeout = 20 * time.Second
)

// An Error is a refusal that the caller is meant to read. Any other error from
// a route is reported as temporary.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// Final reports whether err is an answer that asking again will not change.
func Final(err error) bool {
	var e *Error
	return errors.As(err, &e) && e.Status < http.StatusInternalServerError && e.Status != http.StatusTooManyRequests
}

// HasStatus reports whether err is a server's answer with an HTTP status. An older server answers 404 for a route that it lacks.
func HasStatus(err error, status int) bool {
	answer, ok := errors.AsType[*Error](err)
	return ok && answer.Status == status
}

// Mux routes requests, after checking who sends them.
type Mux struct {
	*http.ServeMux
	verify   Verifier
	throttle *throttle
}

// A Verifier returns nil if the caller has the password that access calls for,
// and an Error with status 401 if not.
type Verifier func(ctx context.Context, access model.Access, caller Caller) error

// Caller is the user and password that came with a request.
type Caller struct{ User, Password string }

type callerKey struct{}

// CallerOf returns the caller of the route that was given ctx.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

func callerOf(req *http.Request) (c Caller) {
	if bearer, ok := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer "); ok {
		return Caller{Password: bearer}
	}
	c.User, c.Password, _ = req.BasicAuth()
	return c
}

// NewMux returns a mux with the routes that are open to all: /cacerts, /ping and /readyz.
func NewMux(serverCA []byte, verify Verifier, ready func() error) *Mux {
	m := &Mux{ServeMux: http.NewServeMux(), verify: verify, throttle: newThrottle()}
	m.HandleFunc("GET /cacerts", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(serverCA) })
	m.HandleFunc("GET /ping", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "pong") })
	m.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok")
	})
	return m
}

// Server returns an HTTP server for the mux that slow clients cannot tie up.
func (m *Mux) Server(tlsConfig *tls.Config) *http.Server {
	// HTTP/2 is only for clients that offer nothing else, and one request at a time, as the limits count connections.
	if tlsConfig != nil {
		tlsConfig = tlsConfig.Clone()
		tlsConfig.NextProtos = []string{"http/1.1", "h2"}
	}
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			conn := connlimit.From(req.Context())
			conn.Requested()
			if isServer(req) {
				conn.Trust()
			}
			m.ServeHTTP(w, req)
		}),
		ConnContext:       connlimit.Context,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1, MaxReadFrameSize: 16 << 10},
		TLSConfig:         tlsConfig,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       handlerTimeout + 5*time.Second,
		WriteTimeout:      handlerTimeout + 10*time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    4 << 10,
		ErrorLog:          log.New(io.Discard, "", 0), // a TCP health check is a failed handshake
	}
}

// Serve answers the route with handle.
func (r Route[In, Out]) Serve(m *Mux, handle func(context.Context, In) (Out, error)) {
	m.HandleFunc("POST "+r.Path, func(w http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithTimeout(req.Context(), handlerTimeout)
		defer cancel()
		ctx = context.WithValue(ctx, callerKey{}, callerOf(req))
		var in In
		var out Out
		err := m.authorize(ctx, req, r.Access)
		if r.Access == model.Anyone && !isServer(req) {
			in, err = decodeOpen[In](w, req)
		} else if err == nil {
			in, err = decode[In](http.MaxBytesReader(w, req.Body, maxBody))
		}
		if err == nil {
			out, err = handle(ctx, in)
		}
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			writeError(w, err)
			return
		}
		_ = json.NewEncoder(w).Encode(out)
	})
}

// Guard serves a plain handler to those with access.
func (m *Mux) Guard(pattern string, access model.Access, handler http.Handler) {
	m.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
		if err := m.authorize(req.Context(), req, access); err != nil {
			writeError(w, err)
			return
		}
		handler.ServeHTTP(w, req)
	})
}

// Refuse answers every route that is not served with a temporary error.
func (m *Mux) Refuse(err error) {
	m.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { writeError(w, err) })
}

// transferTimeout bounds the transfer of a database.
const transferTimeout = time.Hour

// AllowTransfer gives a handler the time to send a large file.
func AllowTransfer(w http.ResponseWriter) {
	deadline, control := time.Now().Add(transferTimeout), http.NewResponseController(w)
	_, _ = control.SetWriteDeadline(deadline), control.SetReadDeadline(deadline)
}

// Stream returns a handler that sends the file that open returns.
func Stream(open func(context.Context) (*os.File, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		AllowTransfer(w)
		file, err := open(req.Context())
		if err != nil {
			writeError(w, err)
			return
		}
		defer func() { _ = file.Close() }()
		http.ServeContent(w, req, "", time.Time{}, file)
	})
}

func writeError(w http.ResponseWriter, err error) {
	e := &Error{Status: http.StatusServiceUnavailable, Message: err.Error()}
	errors.As(err, &e)
	w.WriteHeader(e.Status)
	_ = json.NewEncoder(w).Encode(e)
}

// decodeOpen reads the request of a caller without credentials, and lets its connection wait for the answer.
func decodeOpen[T any](w http.ResponseWriter, req *http.Request) (v T, err error) {
	if v, err = decode[T](http.MaxBytesReader(w, req.Body, maxOpenBody)); err != nil {
		return v, err
	}
	if len(req.Header)+len(req.Trailer) > maxOpenHeaders {
		return v, Errorf(http.StatusRequestHeaderFieldsTooLarge, "the request has more than %d headers", maxOpenHeaders)
	}
	// Otherwise the connection would keep its place among the long polls for whatever it sends next.
	w.Header().Set("Connection", "close")
	connlimit.From(req.Context()).Wait()
	return v, nil
}

func decode[T any](body io.Reader) (v T, err error) {
	data, err := io.ReadAll(body)
	if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
		return v, Errorf(http.StatusRequestEntityTooLarge, "the request is larger than %d KiB", tooLarge.Limit>>10)
	}
	if err == nil {
		err = json.Unmarshal(data, &v)
	}
	if err != nil {
		return v, Errorf(http.StatusBadRequest, "the request is not the JSON that this route takes: %v", err)
	}
	return v, nil
}

// isServer reports whether a request came with a server's client certificate.
func isServer(req *http.Request) bool { return req.TLS != nil && len(req.TLS.VerifiedChains) > 0 }

func (m *Mux) authorize(ctx context.Context, req *http.Request, access model.Access) error {
	if access == model.Anyone || isServer(req) {
		return nil
	}
	caller := callerOf(req)
	switch {
	case access == model.Servers:
		return Errorf(http.StatusUnauthorized, "this route takes a server's client certificate")
	case caller.Password == "":
		return Errorf(http.StatusUnauthorized, "this route takes a token")
	}
	err := m.throttle.check(ctx, req.RemoteAddr, access, caller.Password, func() error { return m.verify(ctx, access, caller) })
	if err == nil {
		connlimit.From(ctx).Trust()
	}
	return err
}
