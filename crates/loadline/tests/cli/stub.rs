//! An HTTP/1.1 server whose every reply is a test's own bytes.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

/// As a reply, closes the connection instead.
pub const HANG_UP: &str = "hang up";

/// At the end of a reply, closes the connection a moment after it, without saying so.
pub const THEN_CLOSE: &str = "then close";

pub struct Stub {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Stub {
    /// `reply` is given each request's number, from 0, and its text. An empty reply means silence.
    pub fn start(reply: impl Fn(usize, &str) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        let url = format!("http://{}", listener.local_addr().expect("its address"));
        let (requests, reply) = (Arc::<Mutex<Vec<String>>>::default(), Arc::new(reply));
        let seen = requests.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (seen, reply) = (seen.clone(), reply.clone());
                thread::spawn(move || serve(stream, &seen, &*reply));
            }
        });
        Self { url, requests }
    }

    pub fn always(status: u16, body: &'static str) -> Self {
        Self::start(move |_, _| response(status, "", body))
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().expect("no panic").clone()
    }
}

/// `fields` are whole lines, each with its CRLF.
pub fn response(status: u16, fields: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{fields}content-length: {}\r\n\r\n{body}", body.len())
}

fn serve(stream: TcpStream, seen: &Mutex<Vec<String>>, reply: &dyn Fn(usize, &str) -> String) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    loop {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            if reader.read_line(&mut request)? == 0 {
                return Ok(());
            }
        }
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request)?;
        let number = {
            let mut seen = seen.lock().expect("no panic");
            seen.push(request.clone());
            seen.len() - 1
        };
        match reply(number, &request).as_str() {
            HANG_UP => return Ok(()),
            reply if reply.ends_with(THEN_CLOSE) => {
                (&stream).write_all(reply.trim_end_matches(THEN_CLOSE).as_bytes())?;
                // Long enough for the next request to be sent first.
                thread::sleep(Duration::from_micros(500));
                return Ok(());
            }
            reply => (&stream).write_all(reply.as_bytes())?,
        }
    }
}
