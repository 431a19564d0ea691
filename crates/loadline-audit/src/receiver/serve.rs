//! Takes each request: stamps it, bounds it, verifies it, logs it and answers as scripted.

use std::{io, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use loadline_history::{Act, ReceiverReply, Signature, StrayKind};
use tokio::{net::TcpListener, time::sleep};

use super::{BODY_LIMIT, Receiver, Shared, events, log::Arrival};

pub async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely. The connection waits in the backlog.
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| answer(&shared, request));
            let mut builder = http1::Builder::new();
            let served = builder.max_buf_size(BODY_LIMIT).serve_connection(TokioIo::new(stream), service).await;
            if served.is_err_and(|error| error.is_parse()) {
                shared.log().strays.add(StrayKind::Malformed, shared.clock.now());
            }
        });
    }
}

/// Logs how a request ended. hyper drops it unanswered when the sender closes the connection.
struct Pending<'a> {
    shared: &'a Shared,
    logged: Range<usize>,
    reply: ReceiverReply,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let now = self.shared.clock.now();
        self.shared.log().end(self.logged.clone(), self.reply, now);
    }
}

/// An error closes the connection.
async fn answer(shared: &Shared, request: Request<Incoming>) -> io::Result<Response<Empty<Bytes>>> {
    let at = shared.clock.now();
    let (head, body) = request.into_parts();
    let stray = |kind, case, status| {
        match case {
            Some(case) => shared.log().strays.add_unreadable(kind, at, case, shared.shape.events.is_some()),
            None => shared.log().strays.add(kind, at),
        }
        respond(status)
    };
    if head.uri.path() == Receiver::PING_PATH {
        return respond(204);
    }
    let Some((hook, by_token)) = shared.log().hook(head.uri.path()) else {
        return stray(StrayKind::UnknownPath, None, 404);
    };
    let body = match Limited::new(body, BODY_LIMIT).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return stray(StrayKind::Oversized, Some(hook.case), 413),
        Err(_) => return stray(StrayKind::Malformed, None, 400),
    };
    let signature = hook.verifier.as_ref().map_or(Signature::NotUsed, |it| it.verify(&head.headers, &body, at));
    let Some(events) = events::read(&shared.shape, &head.headers, &body) else {
        let may_be_real = signature.is_valid().unwrap_or(!body.is_empty());
        return stray(StrayKind::Malformed, may_be_real.then_some(hook.case), 400);
    };

    let (logged, scripted) = shared.log().arrive(&Arrival { at, hook, by_token, signature }, events);
    let mut pending = Pending { shared, logged, reply: ReceiverReply::HungUp };
    if !scripted.delay.is_zero() {
        shared.clock.sleep_until(at + scripted.delay).await;
    }
    pending.reply = match scripted.act {
        Act::Answer(status) => ReceiverReply::Answered(status),
        Act::Drop => ReceiverReply::Dropped,
        Act::Hang => std::future::pending().await,
    };
    match pending.reply {
        ReceiverReply::Answered(status) => respond(status),
        _ => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

fn respond(status: u16) -> io::Result<Response<Empty<Bytes>>> {
    let mut response = Response::new(Empty::new());
    *response.status_mut() = StatusCode::from_u16(status).map_err(io::Error::other)?;
    Ok(response)
}
