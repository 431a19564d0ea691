//! Whether a service is ready for load.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use http::Method;
use loadline_net::{Client, Connections, Network, Reach, Request, Trace};
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

const ANSWER: Duration = Duration::from_secs(2);
/// A published port accepts before its container does, and then hangs up within this time.
const HANG_UP: Duration = Duration::from_millis(100);

/// The error says what was found instead.
pub async fn check(address: SocketAddr, path: Option<&str>) -> Result<(), String> {
    let asking = async {
        match path {
            Some(path) => answers(address, path).await,
            None => accepts(address).await,
        }
    };
    timeout(ANSWER, asking).await.unwrap_or_else(|_| Err("it does not answer".to_owned()))
}

async fn answers(address: SocketAddr, path: &str) -> Result<(), String> {
    let url = format!("http://{address}{path}").parse().map_err(|error| format!("`ready.path`: {error}"))?;
    // The address has just been bound on this machine, whatever range it is in.
    let client = Client::new(Arc::new(Network::new(Connections::default(), Reach::Anywhere)));
    match client
        .send(&Request::new(Method::GET, url), &Trace::default())
        .await
        .map_err(|failure| failure.to_string())?
        .status()
    {
        200..300 => Ok(()),
        status => Err(format!("{path} answers {status}")),
    }
}

async fn accepts(address: SocketAddr) -> Result<(), String> {
    let mut stream = TcpStream::connect(address).await.map_err(|error| format!("{address}: {error}"))?;
    match timeout(HANG_UP, stream.read_u8()).await {
        Ok(Err(_)) => Err(format!("{address} hangs up")),
        Ok(Ok(_)) | Err(_) => Ok(()),
    }
}
