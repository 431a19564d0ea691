//! The HTTP+SSE transport of 2024-11-05: messages are POSTed, and every reply comes on one held stream.

use std::{cell::RefCell, rc::Rc};

use loadline_net::{Client, Failure, Request, Trace};

use super::{
    message::{RpcReply, RpcRequest, invalid},
    session::{SessionTransport, with_body},
};
use crate::protocol::sse;

impl SessionTransport {
    /// Opens the stream, and points `post` at the endpoint that it names.
    pub async fn connect_legacy(self: &Rc<Self>, post: &RefCell<Request>) -> Result<(), Failure> {
        let mut events = self.get(post, None).await?;
        let endpoint = loop {
            match events.next(&Trace::default()).await? {
                Some(event) if event.name == "endpoint" => break event.data,
                Some(event) if event.is_heartbeat() => {}
                Some(_) => return Err(invalid("the stream's first event is not `endpoint`")),
                None => {
                    return Err(Failure::because(
                        sse::STREAM_ENDED_EARLY,
                        "the stream ended before its `endpoint` event",
                    ));
                }
            }
        };
        let url = &mut post.borrow_mut().url;
        let mut named = url.join(&String::from_utf8_lossy(&endpoint)).map_err(invalid)?;
        // The user's credentials go with every message.
        if named.origin() != url.origin() || !named.username().is_empty() || named.password().is_some() {
            let origin = named.origin().ascii_serialization();
            return Err(invalid(format_args!("the `endpoint` event names another origin, {origin}; use that one")));
        }
        named.set_fragment(None);
        *url = named;
        self.depend_on(events);
        Ok(())
    }

    pub async fn request_legacy(
        &self,
        post: &RefCell<Request>,
        client: &Client,
        call: &RpcRequest,
        trace: &Trace,
    ) -> Result<RpcReply, Failure> {
        let expected = self.inbox.expect(call.id)?;
        let request = with_body(post, call.body.clone());
        let response = client.send(&request, trace).await?;
        let status = response.status();
        response.release();
        self.admit(&request, status)?;
        expected.reply().await.inspect(|reply| trace.got_bytes(reply.message.len()))
    }
}
