//! Starting and stopping a role: as a process of its own, or inside a test.
//!
//! A role stops by having its runtime dropped, so whatever it owns must clean up in `Drop`.

use std::{
    env,
    io::{self, Write},
    net::{SocketAddr, ToSocketAddrs},
    thread,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{Drain, Role, ServeError, listen::Listener};

/// Runs a role until SIGINT or SIGTERM, then drains it unless a second signal comes. Prints `listening on http://ADDR`
/// once it is ready.
pub fn serve(role: Role) -> Result<(), ServeError> {
    let (address, watch_stdin) = (chosen_address(&role)?, role.listen().0.exit_on_stdin_close);
    let (runtime, address, drain) = launch(role, address)?;
    runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        writeln!(io::stdout(), "listening on http://{address}")?;
        let signalled = tokio::select! {
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
            () = stdin_closed(), if watch_stdin => false,
        };
        // A parent may close the pipe and signal together, and that is one request to stop, not two.
        tokio::select! {
            _ = interrupt.recv(), if signalled => {}
            _ = terminate.recv(), if signalled => {}
            () = drain => {}
        }
        Ok(())
    })
}

/// The port variable is read only when no flag decides, since Kubernetes sets names such as `FIXTURE_PORT` to URLs.
fn chosen_address(role: &Role) -> Result<SocketAddr, ServeError> {
    let (listen, usual_port) = role.listen();
    let undecided = listen.listen.is_none() && listen.port.is_none();
    if let (Role::Scheduler(_), true, Ok(value)) = (role, undecided, env::var("HTTP_ADDR")) {
        // As in Go, an address without a host means every interface.
        let host = if value.starts_with(':') { "0.0.0.0" } else { "" };
        let address = format!("{host}{value}").to_socket_addrs().ok().and_then(|mut found| found.next());
        return address.ok_or(ServeError::AddressVariable(value));
    }
    let variable = role.port_variable().filter(|_| undecided);
    let port = match variable.and_then(|name| Some((name, env::var(name).ok()?))) {
        Some((name, value)) => value.parse().map_err(|_| ServeError::PortVariable { name, value })?,
        None => usual_port,
    };
    Ok(listen.address(port))
}

/// Reads on a plain thread, because a runtime cannot shut down while one of its own threads is blocked in a read.
async fn stdin_closed() {
    let (closed, wait) = oneshot::channel();
    thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let _ = wait.await;
}

/// A role running inside this process, on threads of its own. Dropping it stops the role.
#[derive(Debug)]
pub struct Running {
    address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Running {
    /// Takes the words that would follow `loadline serve`, and a free port unless they name one.
    pub fn start(words: &[&str]) -> Result<Self, ServeError> {
        let role = Role::parse(words)?;
        let address = role.listen().0.address(0);
        let (runtime, address, _) = outside_async(|| launch(role, address))?;
        Ok(Self { address, runtime: Some(runtime) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `http://ADDR`, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        outside_async(|| drop(self.runtime.take()));
    }
}

/// Tokio refuses to drop a runtime on a thread that is running another, as an async test's is.
fn outside_async<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn launch(role: Role, address: SocketAddr) -> Result<(Runtime, SocketAddr, Drain), ServeError> {
    make_room_for_connections();
    let mut builder = Builder::new_multi_thread();
    if matches!(role, Role::Queue(_)) {
        // One thread carries several times the highest rate that the queue promises, and never has to wake another.
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build()?;
    let _context = runtime.enter();
    let listener = Listener::bind(address)?;
    let address = listener.address;
    let drain = runtime.block_on(role.start(listener))?;
    Ok((runtime, address, drain))
}

/// Best effort: a server that is refused this still works, with fewer connections or brief pauses.
fn make_room_for_connections() {
    // macOS reports no hard limit, yet may refuse a soft one above OPEN_MAX.
    const OPEN_MAX: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    let most = limit.maximum.unwrap_or(OPEN_MAX).max(limit.current.unwrap_or(0));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(most), ..limit });
    // Linux pauses a threaded process for milliseconds each time its descriptor table doubles, so grow it now.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), most.min(32_768) as i32 - 1);
}
