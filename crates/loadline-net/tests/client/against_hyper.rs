//! Gives our client and hyper's the same bytes, split at every position, and expects the same reading.

use http::Method;

use crate::readers::{Script, hypers, ours};

/// `|` stands for CRLF. Each case has the body that should be read, and whether the connection survives.
const CASES: &[(Method, &str, Option<&str>, bool)] = &[
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: 5||hello", Some("hello"), true),
    (Method::GET, "HTTP/1.1 200|content-length:0||", Some(""), true),
    (Method::GET, "HTTP/1.1 200 OK\nContent-Length: 2\n\nhi", Some("hi"), true),
    (Method::GET, "HTTP/1.1 200 OK|X-Folded: a| b|Content-Length : 2||hi", Some("hi"), true),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: 2, 2|Content-Length: 2||hi", Some("hi"), true),
    (Method::GET, "HTTP/1.1 200 OK|Connection: foo, Close|Content-Length: 2||hi", Some("hi"), false),
    (Method::GET, "HTTP/1.0 200 OK|Content-Length: 2||hi", Some("hi"), false),
    (Method::GET, "HTTP/1.0 200 OK|Connection: keep-alive|Content-Length: 2||hi", Some("hi"), true),
    (Method::GET, "HTTP/1.1 200 OK||until the end", Some("until the end"), false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|A;x=1|0123456789|0||", Some("hi0123456789"), true),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: gzip, Chunked||02 |hi|0|X-Sum: 1|Y: 2||", Some("hi"), true),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked, gzip||2|hi", Some("2\r\nhi"), false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: 99|Transfer-Encoding: chunked||2|hi|0||", Some("hi"), false),
    (
        Method::POST,
        "HTTP/1.1 100 Continue||HTTP/1.1 103 Hints|Link: x||HTTP/1.1 201 OK|Content-Length: 1||!",
        Some("!"),
        true,
    ),
    (Method::HEAD, "HTTP/1.1 200 OK|Content-Length: 5|Content-Encoding: gzip||", Some(""), true),
    (Method::HEAD, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||", Some(""), true),
    (Method::GET, "HTTP/1.1 304 Not Modified|Content-Length: 5|Content-Encoding: gzip||", Some(""), true),
    (Method::GET, "HTTP/1.1 204 No Content||", Some(""), true),
    (Method::GET, "", None, false),
    (Method::GET, "SSH-2.0-OpenSSH|", None, false),
    (Method::GET, "HTTP/1.1 099 Low||", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Le", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: 5||hell", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: 2|Content-Length: 3||hi!", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: x|Content-Length: 2||hi", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: +2||hi", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Content-Length: 99999999999999999999||hi", None, false),
    (Method::GET, "HTTP/1.0 200 OK|Transfer-Encoding: chunked||0||", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi|0|", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2|hi!|0||", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||||", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||g|hi|0||", None, false),
    (Method::GET, "HTTP/1.1 200 OK|Transfer-Encoding: chunked||10000000000000000|hi|0||", None, false),
];

#[tokio::test]
async fn every_split_reads_as_hyper_reads_it() {
    for (method, text, body, reusable) in CASES {
        let bytes = text.replace('|', "\r\n").into_bytes();
        let expected = hypers(method, &bytes).await;
        assert_eq!(expected.as_ref().map(|(_, body)| body.as_slice()), body.map(str::as_bytes), "hyper on {text}");
        let halves = (0..=bytes.len()).map(|at| Script::new([&bytes[..at], &bytes[at..]]));
        for (split, script) in halves.chain([Script::new(bytes.chunks(1))]).enumerate() {
            assert_eq!(ours(method, script).await, (expected.clone(), *reusable), "split {split} of {text}");
        }
    }
}

#[tokio::test]
async fn damaged_replies_never_read_differently() {
    let mut random = fastrand::Rng::with_seed(9112);
    let mut agreed = 0;
    for _ in 0..3000 {
        let (method, text, ..) = &CASES[random.usize(..18)];
        let mut bytes = text.replace('|', "\r\n").into_bytes();
        let at = random.usize(..bytes.len());
        match random.u8(..3) {
            0 => bytes[at] = *random.choice(b"019af:;, \r\n\0").unwrap(),
            1 => drop(bytes.remove(at)),
            _ => bytes.truncate(at),
        }
        // Where the RFC leaves a choice, one of the two may refuse. They may never both accept and disagree.
        let (found, _) = ours(method, Script::new(bytes.chunks(random.usize(1..20)))).await;
        if let Some((found, expected)) = found.zip(hypers(method, &bytes).await) {
            assert_eq!(found, expected, "{:?}", String::from_utf8_lossy(&bytes));
            agreed += 1;
        }
    }
    assert!(agreed > 500, "only {agreed} damaged replies were readable");
}

#[tokio::test]
async fn endless_heads_and_trailers_are_cut() {
    let filler = "x".repeat(70_000);
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for text in [
        format!("HTTP/1.1 200 OK\r\nX: {filler}\r\n\r\n"),
        format!("{chunked}0\r\nX: {filler}\r\n\r\n"),
        format!("{chunked}0;{filler}\r\n\r\n"),
    ] {
        for piece in [1000, 60_000, text.len()] {
            assert_eq!(ours(&Method::GET, Script::new(text.as_bytes().chunks(piece))).await, (None, false));
        }
    }
}

#[tokio::test]
async fn bytes_after_the_body_end_the_connection() {
    let script = Script::new([b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi and more".as_slice()]);
    assert_eq!(ours(&Method::GET, script).await, (Some((200, b"hi".to_vec())), false));
}
