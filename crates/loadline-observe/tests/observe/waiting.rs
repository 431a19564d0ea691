//! Observing until a condition holds.

use std::time::{Duration, Instant};

use loadline_core::resources::Observation;
use loadline_observe::Observers;

/// Observes until `pick` finds something, and fails after 30 s.
pub async fn until<T>(observers: &mut Observers, mut pick: impl FnMut(&Observation) -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        tokio::time::sleep(Duration::from_millis(120)).await;
        let observation = observers.observe().await;
        if let Some(found) = pick(&observation) {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up at {observation:#?}");
    }
}
