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
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/fence"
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
	// Remote is set for another server's member, which may fail while this proxy lives on.
	Remote bool
}

// Etcd passes etcd's gRPC calls on, and decodes only the writes that it has to add to.
// It picks a voter for each call rather than each connection, because a connection
// cannot be moved without cutting the writes on it.
type Etcd struct {
	// Upstreams lists the voters to use, best first.
	Upstreams *watched.Value[[]Upstream]
	// Stale is called when that list has proved wrong.
	Stale func()
	// Fence guards the writes to remote voters.
	Fence fence.Fence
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
		grpc.ReadBufferSize(4<<10), // an API server has a connection for each resource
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
	return e.withVoter(ctx, func(up Upstream) (again bool, err error) {
		if up.Remote || len(conditions) > 0 {
			if write, ok := fence.AsWrite(c.decode()); ok {
				return e.write(ctx, up, write, conditions, client)
			}
		}
		return c.try(ctx, up)
	})
}

// withVoter offers try one voter after another, for as long as it asks for that.
func (e *Etcd) withVoter(ctx context.Context, try func(Upstream) (again bool, err error)) error {
	deadline := time.Now().Add(voterTimeout)
	for {
		upstreams, changed := e.Upstreams.Watch()
		for _, up := range upstreams {
			if again, err := try(up); !again {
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
}

// decode returns the request of a call that may be a write, and nil for any other. The member will refuse one that cannot be read.
func (c *call) decode() any {
	var request proto.Message
	switch c.method {
	case pb.KV_Txn_FullMethodName:
		request = &pb.TxnRequest{}
	case pb.KV_Put_FullMethodName:
		request = &pb.PutRequest{}
	case pb.KV_DeleteRange_FullMethodName:
		request = &pb.DeleteRangeRequest{}
	}
	if request == nil || proto.Unmarshal(c.first, request) != nil {
		return nil
	}
	return request
}

// reads reports whether the call only reads keys.
func (c *call) reads() bool {
	if request := c.decode(); request != nil {
		_, writes := fence.AsWrite(request)
		return !writes
	}
	return c.method == pb.KV_Range_FullMethodName
}

// cutOff reports whether a call has lost its member, while its client still waits. Any other error is the member's answer.
func cutOff(ctx context.Context, err error) bool {
	if _, answered := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err)); answered {
		return errors.Is(err, rpctypes.ErrGRPCStopped)
	}
	return ctx.Err() == nil && (status.Code(err) == codes.Unavailable || status.Code(err) == codes.Canceled)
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
			return !replied && c.reads(), errSilent
		case err != nil:
			return !replied && !endless && (errors.Is(err, ErrElsewhere) || (cutOff(ctx, err) && c.reads())), err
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
