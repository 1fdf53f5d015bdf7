package pki

// ServerAPIName is in every server's certificate, and clients verify it in place of
// the address that they dial, which may be a load balancer's. No Node can have
// this name, so no kubelet's certificate carries it.
const ServerAPIName = "_server.quorate.internal"
