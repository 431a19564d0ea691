//! The controller's end of one generator's stream, and the process that carries it.

use std::{
    io,
    process::Stdio,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_core::wire::{self, ControllerMessage, GeneratorMessage, HEARTBEAT};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    runtime::{Builder, Runtime},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    task::JoinHandle,
    time::{MissedTickBehavior, interval, timeout},
};

use super::{
    Launcher, diagnose,
    stream::{Records, frame, send},
};

/// A generator has this long to close its sessions and end.
const PARTING: Duration = Duration::from_secs(3);
/// What a shell ends with when it cannot find a program, and when it cannot run one.
const NOT_RUN: [i32; 2] = [127, 126];

/// Links have a thread of their own, so that a slow disk or terminal holds up no heartbeat.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("links").enable_all().build();
    runtime.expect("a thread can be started")
});
/// By default sshd drops connections once ten have not yet logged in.
static OPENING: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(8)));

#[derive(Debug)]
pub struct Heard {
    /// As given to [`Link::open`].
    pub from: usize,
    pub at: Instant,
    /// An error is why the link has ended.
    pub message: Result<GeneratorMessage, String>,
}

/// Dropping it closes the generator's input, which stops it.
#[derive(Debug)]
pub struct Link {
    messages: mpsc::UnboundedSender<Bytes>,
    errors: watch::Receiver<Vec<u8>>,
    task: JoinHandle<()>,
}

impl Link {
    /// Pings carry the time since `epoch`.
    pub fn open(launcher: Launcher, from: usize, epoch: Instant, heard: mpsc::UnboundedSender<Heard>) -> Self {
        let ((messages, queue), (noted, errors)) = (mpsc::unbounded_channel(), watch::channel(Vec::new()));
        let task = RUNTIME.spawn(async move {
            let tell = |message| drop(heard.send(Heard { from, at: Instant::now(), message }));
            if let Err(why) = attend(launcher.command.into(), epoch, queue, noted, &tell).await {
                tell(Err(why));
            }
        });
        Self { messages, errors, task }
    }

    /// `order` is from [`frame`]. A link that has ended says so through [`Heard`].
    pub fn tell(&self, message: Bytes) {
        let _ = self.messages.send(message);
    }

    /// The last line of its standard error.
    pub fn last_words(&self) -> Option<String> {
        last_line(&self.errors.borrow())
    }

    /// Waits for the process to end.
    pub async fn close(self) {
        drop(self.messages);
        let _ = self.task.await;
    }
}

async fn attend(
    mut command: Command,
    epoch: Instant,
    queue: mpsc::UnboundedReceiver<Bytes>,
    errors: watch::Sender<Vec<u8>>,
    tell: &impl Fn(Result<GeneratorMessage, String>),
) -> Result<(), String> {
    let Some(turn) = OPENING.clone().acquire_owned().await.ok().filter(|_| !queue.is_closed()) else { return Ok(()) };
    // In a group of its own, so that after Ctrl-C it still hands over its last tick.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true);
    let program = command.as_std().get_program().display().to_string();
    let mut child = command.spawn().map_err(|error| format!("cannot run `{program}` ({error})"))?;
    let (Some(input), Some(output), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are pipes");
    };
    let noting = tokio::spawn(note(stderr, errors.clone()));
    // Either way the generator's input is closed when this ends.
    let ending = tokio::select! {
        () = speak(input, epoch, queue) => None,
        ending = listen(output, turn, tell) => Some(ending),
    };
    match ending {
        None => drop(timeout(PARTING, child.wait()).await),
        Some(Err(why)) => return Err(why),
        Some(Ok(())) => return Err(why_it_ended(child, noting, &errors).await),
    }
    Ok(())
}

/// Until the link is dropped.
async fn speak(mut input: ChildStdin, epoch: Instant, mut queue: mpsc::UnboundedReceiver<Bytes>) {
    let mut beats = interval(HEARTBEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut next = Some(Bytes::from(wire::greeting()));
    while let Some(bytes) = next {
        let mut sending = std::pin::pin!(send(&mut input, &bytes));
        // A generator that has stopped reading must not keep its link from closing.
        let sent = loop {
            match timeout(HEARTBEAT, &mut sending).await {
                Ok(sent) => break sent,
                Err(_) if queue.is_closed() => return,
                Err(_) => {}
            }
        };
        // The end of its output tells why.
        if sent.is_err() {
            while queue.recv().await.is_some() {}
            return;
        }
        next = tokio::select! {
            message = queue.recv() => message,
            _ = beats.tick() => Some(frame(&ControllerMessage::Ping(epoch.elapsed()))),
        };
    }
}

/// Until the output ends, or makes no sense.
async fn listen(
    output: ChildStdout,
    turn: OwnedSemaphorePermit,
    tell: &impl Fn(Result<GeneratorMessage, String>),
) -> Result<(), String> {
    let Some((version, mut records)) = Records::greeted(output).await else { return Ok(()) };
    drop(turn);
    if version != wire::own_version() {
        return Err(format!("it is Loadline {version}, and this is {}; use one version on both", wire::own_version()));
    }
    let garbled = |error: io::Error| format!("its stream broke off or was garbled: {error}");
    while let Some(message) = records.next().await.map_err(garbled)? {
        tell(Ok(message));
    }
    Ok(())
}

/// Keeps the end of what it writes.
async fn note(mut stderr: ChildStderr, errors: watch::Sender<Vec<u8>>) {
    let mut buffer = [0; 2048];
    while let Ok(read @ 1..) = stderr.read(&mut buffer).await {
        errors.send_modify(|kept| *kept = [&kept[kept.len().saturating_sub(buffer.len())..], &buffer[..read]].concat());
    }
}

async fn why_it_ended(mut child: Child, noting: JoinHandle<()>, errors: &watch::Sender<Vec<u8>>) -> String {
    let ending = async { (child.wait().await, noting.await).0 };
    let status = timeout(Duration::from_secs(1), ending).await.ok().and_then(Result::ok);
    let errors = errors.borrow();
    let said =
        last_line(&errors).or(status.map(|status| status.to_string())).unwrap_or("it closed its output".to_owned());
    match (diagnose(&String::from_utf8_lossy(&errors)), status.and_then(|status| status.code())) {
        (Some(cause), _) => cause.to_owned(),
        (None, Some(code)) if NOT_RUN.contains(&code) => {
            format!("Loadline is not installed there ({said}); install it, or give its path with --remote-binary")
        }
        (None, _) => format!("it ended ({said})"),
    }
}

fn last_line(output: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(output).trim().lines().last()?.replace(char::is_control, " "))
}
