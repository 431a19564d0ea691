//! A server that is a child process: one session, which every load thread shares.
//!
//! Each pipe has a plain thread, so that none can block another and no load thread's runtime owns them.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::process::CommandExt,
    process::{self, Child, ChildStdin, ChildStdout, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use loadline_net::{Failure, Trace, lock, too_large};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::sync::mpsc;

use super::{
    inbox::Inbox,
    message::{RpcReply, RpcRequest},
};
use crate::protocol::mcp::ServerCommand;

/// Messages that may wait for a server that has stopped reading. Further calls wait in their own tasks.
const QUEUE: usize = 1024;
/// How long it gets to exit after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// This much of the end of its standard error is kept, to explain a failure to start.
const LOG_BYTES: usize = 1024;

pub struct Process {
    inbox: Arc<Inbox>,
    log: Arc<Mutex<VecDeque<u8>>>,
    /// Fields drop in order: this closes the server's input, and then `group` waits for it to go.
    outgoing: mpsc::Sender<Bytes>,
    group: Group,
}

/// The child and all that it starts.
struct Group(Child);

impl Process {
    /// `limit` is the most bytes in one message.
    pub fn start(command: &ServerCommand, limit: u64) -> io::Result<Self> {
        let mut child = process::Command::new(&command.program);
        child.args(&command.arguments).current_dir(&command.directory);
        // In a group of its own, Ctrl-C does not kill it under the calls in flight.
        child.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = Group(child.spawn()?);
        let pipes = group.0.stdin.take().zip(group.0.stdout.take()).zip(group.0.stderr.take());
        let ((input, output), errors) = pipes.expect("all three were piped");
        let (outgoing, queue) = mpsc::channel(QUEUE);
        let process = Self { inbox: Arc::default(), log: Arc::default(), outgoing, group };

        let (inbox, answers, log) = (process.inbox.clone(), process.outgoing.downgrade(), process.log.clone());
        thread::Builder::new().name("mcp-input".into()).spawn(|| write_messages(queue, input))?;
        thread::Builder::new().name("mcp-log".into()).spawn(move || keep_end(errors, &log))?;
        let read = move || inbox.close(read_messages(output, limit, &inbox, &answers));
        thread::Builder::new().name("mcp-output".into()).spawn(read)?;
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.group.0.id()
    }

    pub async fn request(&self, call: &RpcRequest, trace: &Trace) -> Result<RpcReply, Failure> {
        let expected = self.inbox.expect(call.id)?;
        trace.sending(Instant::now());
        self.send(call.body.clone()).await?;
        expected.reply().await.inspect(|reply| trace.got_bytes(reply.message.len()))
    }

    pub async fn send(&self, message: Bytes) -> Result<(), Failure> {
        self.outgoing.send(message).await.map_err(|_| exited())
    }

    /// The end of what it has written to standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(lock(&self.log).make_contiguous()).trim().into()
    }
}

fn exited() -> Failure {
    Failure::because(super::SERVER_EXITED, "the server's process has ended, or closed its pipes")
}

fn write_messages(mut queue: mpsc::Receiver<Bytes>, input: ChildStdin) -> io::Result<()> {
    let mut input = BufWriter::new(input);
    while let Some(message) = queue.blocking_recv() {
        // In JSON a line break can only be white space, and here it would end the message.
        message.split(|byte| matches!(byte, b'\n' | b'\r')).try_for_each(|piece| input.write_all(piece))?;
        input.write_all(b"\n")?;
        if queue.is_empty() {
            input.flush()?;
        }
    }
    Ok(())
}

/// Returns why there are no more.
fn read_messages(output: ChildStdout, limit: u64, inbox: &Inbox, answers: &mpsc::WeakSender<Bytes>) -> Failure {
    let mut output = BufReader::with_capacity(64 << 10, output);
    loop {
        let mut line = Vec::new();
        match output.by_ref().take(limit.saturating_add(1)).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => return exited(),
            Ok(length) if length as u64 > limit && !line.ends_with(b"\n") => return too_large(limit),
            Ok(_) => {}
        }
        // Waiting for room could deadlock with a server that is waiting to write.
        if let Some((answer, answers)) = inbox.receive(line.into(), Instant::now()).zip(answers.upgrade()) {
            let _ = answers.try_send(answer);
        }
    }
}

fn keep_end(mut errors: impl Read, log: &Mutex<VecDeque<u8>>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = errors.read(&mut buffer) {
        let mut log = lock(log);
        log.extend(&buffer[..length]);
        let excess = log.len().saturating_sub(LOG_BYTES);
        log.drain(..excess);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let leader = Pid::from_child(&self.0);
        // The leader is reaped last, so that its number cannot pass to another group meanwhile.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        for signal in [Signal::TERM, Signal::KILL] {
            let deadline = Instant::now() + GRACE;
            while matches!(waitid(WaitId::Pid(leader), options), Ok(None)) && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(5));
            }
            let _ = kill_process_group(leader, signal);
        }
        let _ = self.0.wait();
    }
}
