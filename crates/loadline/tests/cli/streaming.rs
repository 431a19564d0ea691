//! A server whose test writes to each socket itself, so that it can stream, hold and hang up.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::Value;

use crate::command::{BINARY, Ended, Running};

#[derive(Debug, Clone)]
pub struct Heard {
    pub method: String,
    pub headers: BTreeMap<String, String>,
    /// `null` unless it is JSON.
    pub body: Value,
}

impl Heard {
    fn read(socket: &mut BufReader<TcpStream>) -> Option<Self> {
        let mut lines = socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let method = lines.next()?.split(' ').next()?.to_owned();
        let field = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: BTreeMap<_, _> = lines.filter_map(field).collect();
        let mut body = vec![0; headers.get("content-length").map_or(Ok(0), |length| length.parse()).ok()?];
        socket.read_exact(&mut body).ok()?;
        Some(Self { method, headers, body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    /// The JSON-RPC method, or else the HTTP one.
    pub fn kind(&self) -> &str {
        self.body["method"].as_str().unwrap_or(&self.method)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// The client may have gone at any time, so nothing here fails.
#[derive(Clone)]
pub struct Socket(Arc<TcpStream>);

impl Socket {
    pub fn write(&self, text: &str) {
        let _ = (&*self.0).write_all(text.as_bytes());
    }

    pub fn respond(&self, status: u16, headers: &str, body: &str) {
        self.write(&format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()));
    }

    /// Begins an event stream that lasts until [`Self::close`].
    pub fn stream(&self, events: &str) {
        self.write(&format!("HTTP/1.1 200 OK\r\ncontent-type: Text/Event-Stream; charset=utf-8\r\n\r\n{events}"));
    }

    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    pub fn wait_for_hang_up(&self) {
        let _ = (&*self.0).read(&mut [0]);
    }
}

pub struct Streaming {
    pub url: String,
    heard: Arc<Mutex<Vec<Heard>>>,
}

impl Streaming {
    pub fn start(script: impl Fn(&Heard, &Socket) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!("http://{}/", listener.local_addr().expect("its address"));
        let (heard, script) = (Arc::<Mutex<Vec<Heard>>>::default(), Arc::new(script));
        let log = heard.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, script) = (log.clone(), script.clone());
                thread::spawn(move || {
                    let socket = Socket(Arc::new(stream.try_clone().expect("a second descriptor")));
                    let mut reader = BufReader::new(stream);
                    while let Some(request) = Heard::read(&mut reader) {
                        log.lock().expect("no test panics with it").push(request.clone());
                        script(&request, &socket);
                    }
                });
            }
        });
        Self { url, heard }
    }

    pub fn heard(&self, kind: &str) -> Vec<Heard> {
        self.heard
            .lock()
            .expect("no test panics with it")
            .iter()
            .filter(|heard| heard.kind() == kind)
            .cloned()
            .collect()
    }
}

/// `words` come before the plan's path.
pub fn with_plan(words: &str, plan: &str) -> Ended {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let path = directory.path().join("plan.yaml");
    fs::write(&path, plan).expect("the plan is written");
    Running::spawn(Command::new(BINARY).args(words.split_whitespace()).arg(path)).wait()
}
