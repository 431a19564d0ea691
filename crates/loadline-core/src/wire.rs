//! What a controller and a generator say to each other, over the generator's standard input and output.
//!
//! Each side opens with one line of text, its [`greeting`], which every version can read. Then come records in postcard's
//! encoding, each after its length as four bytes, most significant first.

mod packing;

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

pub use packing::{PackedTick, Packer};
use serde::{Deserialize, Serialize};

use crate::{
    failure::Class,
    record::Facts,
    replies::UsualReplies,
    schedule::Shard,
    stage::{Leaving, StageCommand},
};

/// Raise it with any change to a record.
const PROTOCOL: u32 = 3;
const GREETING_WORD: &str = "loadline-stream ";

pub const LARGEST_RECORD: usize = 64 << 20;
/// The controller sends a [`ControllerMessage::Ping`] this often, for as long as it lives.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// In a stage, each side gives the other up after this long without a record.
pub const SILENCE: Duration = Duration::from_secs(4);

pub fn greeting() -> String {
    format!("{GREETING_WORD}{}\n", own_version())
}

/// A workload has no stable encoding, so the releases must be the same and not only the protocol.
pub fn own_version() -> String {
    format!("{} (protocol {PROTOCOL})", env!("CARGO_PKG_VERSION"))
}

/// The version in a line that ends with a greeting. Other lines are what a login shell prints.
pub fn greeted_version(line: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(line).split_once(GREETING_WORD)?.1.trim().to_owned())
}

/// From the controller.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ControllerMessage {
    /// The next piece of the encoded traffic, which comes before anything else.
    Traffic(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Answered by [`GeneratorMessage::Ready`] or [`GeneratorMessage::Refused`].
    Prepare(Assignment),
    /// `start` is by the generator's clock. Answered by ticks.
    Begin {
        command: StageCommand,
        start: Duration,
    },
    Leave(Leaving),
    /// What replies are compared with from the next stage on.
    Expect(UsualReplies),
    Abandon,
    Shed,
    /// Holds the controller's clock.
    Ping(Duration),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Its position in the traffic.
    pub workload: usize,
    pub part: Shard,
    pub threads: u32,
    /// Its loopback addresses are the controller's. Otherwise they lead to something that the user never meant.
    pub shares_loopback: bool,
}

/// From a generator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum GeneratorMessage {
    /// Its first record.
    Hello(Host),
    Ready(Readiness),
    Refused {
        is_configuration: bool,
        message: String,
    },
    /// Comes before the last tick of each stage.
    Spent {
        cpu: Duration,
        connections: ConnectionInfo,
    },
    Tick(PackedTick),
    Pong {
        sent: Duration,
        now: Duration,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readiness {
    pub threads: u32,
    /// What each of the scenario's origins resolves to there.
    pub origins: Vec<Vec<SocketAddr>>,
    /// One of those addresses is its own.
    pub hosts_target: bool,
}

/// Where a process runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// The same for everything on one running kernel, containers included.
    pub machine: String,
    /// Within a machine, the same for processes that share a loopback interface.
    pub network: String,
    /// Those that it may use.
    pub cores: u32,
    pub descriptor_limit: u64,
}

/// What a generator has connected to so far.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub addresses: Vec<SocketAddr>,
    pub protocols: Vec<String>,
    pub servers: BTreeMap<String, Vec<Facts>>,
}

/// A failure as a generator words it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteFailure {
    pub class: Class,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a record could not be read ({0})")]
pub struct Garbled(String);

/// A record without its length.
pub fn encode(record: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(record).expect("every record has a known shape")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Garbled> {
    match postcard::take_from_bytes(bytes) {
        Ok((record, [])) => Ok(record),
        Ok(_) => Err(Garbled("bytes follow its end".to_owned())),
        Err(error) => Err(Garbled(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_found_after_what_a_shell_prints() {
        assert_eq!(greeted_version(format!("\x1b[0m{}", greeting()).as_bytes()), Some(own_version()));
        assert_eq!(greeted_version(b"loadline-stream 9.0.0 (protocol 7)\r\n").unwrap(), "9.0.0 (protocol 7)");
        assert_eq!(greeted_version(b"Welcome \xff\n"), None);
    }

    /// Two builds with one version must agree on the bytes. If this fails, raise [`PROTOCOL`].
    #[test]
    fn the_encoding_is_that_of_this_protocol() {
        use crate::{merge::Handover, schedule::Load, tally::OperationTally};
        let mut handover = Handover::end();
        handover.tick.operations.push(OperationTally::named("a"));
        handover.tick.operations[0].tally.time_out(HEARTBEAT);
        let command = StageCommand {
            load: Load::Idle { sessions: 3 },
            duration: SILENCE,
            burst: None,
            arrivals: None,
            cap: Some(9),
            number: 1,
            first_place: 2,
        };
        let assignment = Assignment { workload: 1, part: Shard::WHOLE, threads: 2, shares_loopback: true };
        let messages = [
            ControllerMessage::Prepare(assignment),
            ControllerMessage::Begin { command, start: HEARTBEAT },
            ControllerMessage::Ping(SILENCE),
        ];
        let (tick, spent) = (
            Packer::default().pack(handover),
            GeneratorMessage::Spent { cpu: SILENCE, connections: ConnectionInfo::default() },
        );
        let message = [
            GeneratorMessage::Hello(Host::default()),
            GeneratorMessage::Ready(Readiness::default()),
            spent,
            GeneratorMessage::Tick(tick),
        ];
        let digest =
            encode(&(messages, message)).iter().fold(0u32, |sum, byte| sum.wrapping_mul(31) ^ u32::from(*byte));
        assert_eq!((PROTOCOL, digest), (3, 2_681_093_914));
    }

    #[test]
    fn a_record_that_is_cut_short_or_runs_on_is_refused() {
        use crate::{
            replies::{Shape, Usual},
            tally::Subject,
        };
        let usual = Usual { shapes: [Shape::new(2, None, false)].into(), quick: HEARTBEAT };
        let expected = [None, Some("step")].map(|step| (Subject::new("operation", step), usual.clone()));
        for message in [ControllerMessage::Traffic(vec![0, 255, 10]), ControllerMessage::Expect(expected.into())] {
            let bytes = encode(&message);
            assert_eq!(decode(&bytes), Ok(message));
            assert!((0..bytes.len()).all(|length| decode::<ControllerMessage>(&bytes[..length]).is_err()));
            assert!(decode::<ControllerMessage>(&[bytes, vec![0]].concat()).is_err());
        }
    }
}
