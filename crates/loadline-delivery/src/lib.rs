//! Both ends of a delivery: the calls that make a sender owe a callback, and the receiver that records it.

mod clock;
mod receiver;
mod remote;
mod secrets;
mod signature;

pub use clock::Clock;
pub use receiver::{BODY_LIMIT, Hook, Progress, Received, Receiver};
pub use remote::{Job, Looked, Remote, Reply, Triggered};
pub use secrets::Secrets;
pub use signature::Verifier;
