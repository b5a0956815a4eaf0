"""What happens to a request between the client and the upstream.

- A *call* is one client request to a scored route. An *API* adapter knows that route's JSON.
- The *upstream* generates the reply, which arrives as *events*; a plain reply is one event.
- A *relay* reads the events into drafts and decides when each may go out. It does no I/O.
- A *verdict* is one choice's annotation and what the policy does about it.
- A *record* is a verdict in the audit log, committed before the client sees the end of its answer.

`gateway.proxy.pipeline` holds a call's whole path.
"""
