// Package proxy gives clients one fixed address for something that moves: etcd's
// voters, and the Kubernetes API servers.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"quorate.dev/quorate/pkg/base/watched"
)

// ErrElsewhere is a member's promise that it did not execute a call. The text
// is the one after which etcd's own client repeats even a write.
var ErrElsewhere = status.Error(codes.Unavailable, "there is no connection available")

// errSilent ends a call whose outcome is unknown.
var errSilent = status.Error(codes.Unavailable, "the etcd member that took this call has stopped answering")

// directHeader marks a call that is meant for a member, so that a proxy which
// has taken over that member's port does not pass it on.
const directHeader = "quorate-direct"

// voterTimeout bounds the wait for a voter, for callers that set no deadline.
const voterTimeout = 10 * time.Second

// Direct marks the calls made with ctx as meant for a member and not for a proxy.
func Direct(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, directHeader, "true")
}

// An Upstream is a voter that takes calls.
type Upstream struct {
	Conn *grpc.ClientConn
	// Fit ends when the voter no longer does, to move its watches elsewhere.
	Fit context.Context
	// Alive, if set, ends when the voter has stopped answering, to end the other calls to it too.
	Alive context.Context
}

// Etcd passes etcd's gRPC calls on without decoding them. It picks a voter for
// each call rather than each connection: a connection cannot be moved without
// cutting the writes on it, and a write that is cut off may not be repeated.
type Etcd struct {
	// Upstreams lists the voters to use, best first.
	Upstreams *watched.Value[[]Upstream]
	// Stale is called when that list has proved wrong.
	Stale func()
}

// Window is a fixed flow-control window. By default gRPC measures the link to find
// one, with a ping and its answer for nearly every small call.
const Window = 1 << 20

// handshakeTimeout also bounds a gRPC server's stop, which waits for every connection that is still
// in its handshake. With the default, a peer that was cut off at that moment holds it for two minutes.
const handshakeTimeout = 5 * time.Second

// ServerTuning returns the options that all of quorate's gRPC servers share.
func ServerTuning() []grpc.ServerOption {
	// Workers keep their stacks, which a goroutine for each call would grow anew. Watches occupy some for good.
	const workers = 256
	return []grpc.ServerOption{
		grpc.StaticStreamWindowSize(Window), grpc.StaticConnWindowSize(4 * Window), grpc.NumStreamWorkers(workers), grpc.ConnectionTimeout(handshakeTimeout),
	}
}

// NewServer returns a gRPC server that proxies every call.
func (e *Etcd) NewServer(opts ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(slices.Concat(opts, ServerTuning()),
		grpc.UnknownServiceHandler(e.handle),
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.MaxRecvMsgSize(math.MaxInt32), // the member enforces its own limit
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)...)
}

func (e *Etcd) handle(_ any, client grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(client)
	md, _ := metadata.FromIncomingContext(client.Context())
	if len(md.Get(directHeader)) > 0 {
		return ErrElsewhere
	}
	conditions := takeConditions(md)
	ctx := Direct(metadata.NewOutgoingContext(client.Context(), md))
	c := &call{client: client, method: method}
	if err := client.RecvMsg(&c.first); err != nil {
		return err
	}
	if err := c.guard(conditions); err != nil {
		return err
	}
	deadline := time.Now().Add(voterTimeout)
	for {
		upstreams, changed := e.Upstreams.Watch()
		for _, up := range upstreams {
			if again, err := c.try(ctx, up); !again {
				return err
			}
			e.Stale()
		}
		e.Stale()
		if time.Now().After(deadline) || !watched.Pause(ctx, 50*time.Millisecond, changed) {
			return status.Error(codes.Unavailable, "no etcd voter with a leader is in reach")
		}
	}
}

type call struct {
	client grpc.ServerStream
	method string
	first  frame
	// restore, if set, turns the member's reply into the one that the client expects.
	restore func(frame) (frame, error)
}

// try runs the call on one voter. again is set if that voter did not execute it, or if it is a read.
func (c *call) try(ctx context.Context, up Upstream) (again bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	alive := cmp.Or(up.Alive, context.Background())
	defer context.AfterFunc(alive, cancel)()
	member, err := up.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, c.method, grpc.ForceCodecV2(rawCodec{}))
	if err != nil {
		return true, err
	}
	_ = member.SendMsg(&c.first) // RecvMsg reports any failure
	endless := c.method == pb.Watch_Watch_FullMethodName || c.method == pb.Lease_LeaseKeepAlive_FullMethodName
	if endless {
		defer context.AfterFunc(up.Fit, cancel)()
		go c.upload(member)
	} else {
		_ = member.CloseSend()
	}
	for replied := false; ; replied = true {
		var reply frame
		switch err := member.RecvMsg(&reply); {
		case errors.Is(err, io.EOF):
			return false, nil
		case err != nil && endless && (up.Fit.Err() != nil || status.Code(err) == codes.Canceled):
			return false, ErrElsewhere // clients resume after this, but give up after Canceled
		case err != nil && alive.Err() != nil:
			return !replied && c.method == pb.KV_Range_FullMethodName, errSilent
		case err != nil:
			return !replied && !endless && errors.Is(err, ErrElsewhere), err
		}
		if c.restore != nil {
			if reply, err = c.restore(reply); err != nil {
				return false, err
			}
		}
		if err := c.client.SendMsg(&reply); err != nil {
			return false, err
		}
	}
}

func (c *call) upload(member grpc.ClientStream) {
	for {
		var request frame
		if c.client.RecvMsg(&request) != nil {
			_ = member.CloseSend()
			return
		}
		if member.SendMsg(&request) != nil {
			return
		}
	}
}
