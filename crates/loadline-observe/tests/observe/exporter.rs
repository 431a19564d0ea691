//! An exporter on loopback whose replies the test decides.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use url::Url;

pub enum Reply {
    Page(String),
    Status(u16),
    Stall,
    Endless,
}

type Answer = Box<dyn FnMut(&str) -> Reply + Send>;

/// Runs until the test's runtime ends.
pub struct Exporter {
    base: Url,
    answer: Arc<Mutex<Answer>>,
}

impl Exporter {
    /// `answer` is given each request's path and query, followed by its authorization if it has one.
    pub async fn start(answer: impl FnMut(&str) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let base = format!("http://{}", listener.local_addr().expect("it is bound")).parse().expect("a URL");
        let answer: Arc<Mutex<Answer>> = Arc::new(Mutex::new(Box::new(answer)));
        let shared = Arc::clone(&answer);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&shared)));
            }
        });
        Self { base, answer }
    }

    pub fn url(&self, path: &str) -> Url {
        self.base.join(path).expect("a path")
    }

    pub fn switch_to(&self, answer: impl FnMut(&str) -> Reply + Send + 'static) {
        *self.answer.lock().expect("no panic") = Box::new(answer);
    }
}

async fn serve(mut stream: TcpStream, answer: Arc<Mutex<Answer>>) -> std::io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(request) = lines.next_line().await? {
        let mut asked = request.split(' ').nth(1).unwrap_or_default().to_owned();
        while let Some(header) = lines.next_line().await?.filter(|header| !header.is_empty()) {
            asked.extend(header.strip_prefix("authorization:"));
        }
        let reply = answer.lock().expect("no panic")(&asked);
        let (status, body) = match reply {
            Reply::Page(text) => (200, text),
            Reply::Status(status) => (status, String::new()),
            Reply::Stall => continue,
            Reply::Endless => {
                writer.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                loop {
                    writer.write_all(&[b'#'; 1 << 16]).await?;
                }
            }
        };
        writer
            .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .await?;
    }
    Ok(())
}
