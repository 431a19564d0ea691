//! What each class of failure means, and what to do about it.

/// `None` for a class that is not known here, which is then shown by its name alone.
pub(crate) fn explain(class: &str) -> Option<&'static str> {
    if let Some(status) = class.strip_prefix("http_").and_then(|status| status.parse().ok()) {
        return Some(explain_status(status));
    }
    Some(match class {
        "redirect" => "the target answered with a redirect; follow it with -L, or accept it with --expect-status",
        "too_many_redirects" => "the redirects did not end; look for a loop, or use the final URL",
        "timeout" => "no whole response came in time; the target is overloaded, or needs a longer --timeout",
        "dns" => "the host name did not resolve; check its spelling, or give an address with --resolve",
        "connection_refused" => "nothing accepted the connection; check the port and that the service is running",
        "connect" => "no connection could be made; check the address, the route and the target's listen backlog",
        "tls" => "the TLS handshake failed; check the scheme, or trust the certificate with --cacert or -k",
        "connection_closed" => "the target hung up before answering; look for a crash or a connection limit",
        "stale_connection" => "the target closed an idle connection as it was reused; raise its keep-alive timeout",
        "stream_reset" => "the target reset the HTTP/2 stream; look for a stream limit, a crash or a proxy's timeout",
        "truncated_body" => "the response ended before its stated length; look for a crash or a proxy's timeout",
        "protocol" => "the reply was not valid HTTP; check the scheme, the port and the HTTP version",
        "response_too_large" => "the response passed the size limit and was cut; ask for a smaller one",
        "decode" => "the body did not match its Content-Encoding; check the target's compression",
        "degraded_reply" => {
            "under load the target sent replies far quicker than at low load, and of another type or size, as an error \
             page is. If they are good, say what a good body holds with --expect-body (`check` in a plan)"
        }
        "check_body" | "check_json" | "check_header" => {
            "the reply was not the expected one; see it with loadline probe"
        }
        "address_refused" => {
            "the address is not loopback or private; --allow-non-local permits any but a link-local one"
        }
        "unexpected_success" => "an operation that the plan says must fail did not; see its reply with loadline probe",
        "unfinished" => "the request was still open when its stage ended; the target had fallen behind",
        "not_event_stream" => "the response was not text/event-stream; check the URL, and ask the service to stream",
        "event_too_large" => "an event passed the size limit or never ended; --max-body sets that limit",
        "no_events" => "the stream ended without an event; heartbeats do not count",
        "stream_ended_early" => {
            "the stream closed before its reply or its stated end; look for a crash or a proxy's timeout"
        }
        "session_dropped" => {
            "the target closed a session that was being held; look for a session limit or an idle timeout"
        }
        "tool_error" => "the tool ran and reported a failure (isError); read its message with loadline probe",
        "jsonrpc_error" => "the server refused the call or failed in it; read its message with loadline probe",
        "input_required" => "the tool asked for more input instead of finishing; give arguments that need none",
        "invalid_reply" => "the answer was not this call's JSON-RPC reply; see it with loadline probe",
        "session_lost" => {
            "the server no longer knew the session; look for a restart, or replicas without sticky routing"
        }
        "server_exited" => "the stdio server's process ended; run its command by hand to see why",
        "not_mcp" | "unknown_tool" => "the server or its tool was not found on first use; see why with loadline probe",
        _ => return None,
    })
}

fn explain_status(status: u16) -> &'static str {
    match status {
        401 | 403 => "the target refused the credentials; send them with -H or -u",
        404 => "the target has no such path; check the URL",
        405 => "the target does not take this method; set it with -X",
        429 => "the target's rate limiter refused the request; raise its limit to measure what lies behind it",
        400..500 => "the target rejected the request; see why with loadline probe, or accept it with --expect-status",
        502 | 504 => "a proxy got no good answer from the service behind it; read that service's log",
        503 => "the target shed load or was not ready; check its queue and worker limits",
        500.. => "the target failed while handling the request; read its log",
        _ => "the status was not an expected one; accept it with --expect-status",
    }
}
