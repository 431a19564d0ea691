//! A record that is accepted is the same after being sent on, and a tick can be merged, read and saved.
#![no_main]

use loadline_core::{
    merge::Merger,
    tally::total,
    units::Percentile,
    wire::{ControllerMessage, GeneratorMessage, decode, encode, greeted_version},
};

libfuzzer_sys::fuzz_target!(|record: &[u8]| {
    greeted_version(record);
    if let Ok(message) = decode::<ControllerMessage>(record) {
        assert_eq!(decode(&encode(&message)), Ok(message));
    }
    let Ok(message) = decode::<GeneratorMessage>(record) else { return };
    assert_eq!(decode(&encode(&message)).as_ref(), Ok(&message));
    let GeneratorMessage::Tick(packed) = message else { return };
    let Ok(handover) = packed.unpack() else { return };
    let one = total(&handover.tick.operations);
    let mut merger = Merger::new(2);
    merger.push(0, handover.clone());
    merger.push(1, handover);
    let both = total(&merger.pop().unwrap().tick.operations);
    assert_eq!(both.requests.scheduled, 2 * (one.requests.outcomes() + one.requests.missed));
    assert_eq!(both.latency.count(), 2 * one.latency.count());
    assert_eq!(both.latency.buckets().map(|(_, count)| count).sum::<u64>(), both.latency.count());
    assert_eq!(both.latency.percentile(Percentile::MAX), one.latency.percentile(Percentile::MAX));
    assert!(both.latency.min() <= both.latency.percentile(Percentile::P50));
    serde_json::to_string(&both).unwrap();
});
