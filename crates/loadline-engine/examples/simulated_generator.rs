//! Stands in for `ssh` and the generator behind it: reports its share of any rate, and sends nothing.
//! The benchmarks use it to show what hundreds of generators cost the controller.

use std::{error::Error, time::Duration};

use loadline_core::{
    merge::Handover,
    schedule::{Shard, slot_count},
    tally::{Counter, OperationTally, Tick, Timing},
    wire::{self, ControllerMessage, GeneratorMessage, Host, Packer, Readiness},
};
use loadline_stack::generators::stream::{Records, frame, send};
use tokio::{
    io::{stdin, stdout},
    time::{Instant, sleep_until},
};

const TICK: Duration = Duration::from_millis(100);

/// Latencies from 1 ms to 250 ms with a long tail, which fill more buckets than most services' do.
fn operation(requests: u64) -> OperationTally {
    let mut operation = OperationTally::named("get");
    for _ in 0..requests {
        let latency = Duration::from_secs_f64(0.001 / fastrand::f64().max(1e-4).powf(0.6));
        operation.tally.succeed(latency);
        [Timing::Wire, Timing::FirstByte].into_iter().for_each(|timing| operation.tally.time(timing, latency));
        operation.tally.time(Timing::Lateness, Duration::from_micros(fastrand::u64(..400)));
        operation.tally.add(Counter::BodyBytes, 512);
    }
    operation
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let (epoch, mut output) = (Instant::now(), stdout());
    let (_, mut messages) = Records::greeted(stdin()).await.ok_or("no controller")?;
    send(&mut output, wire::greeting().as_bytes()).await?;
    send(&mut output, &frame(&GeneratorMessage::Hello(Host::default()))).await?;
    let (mut part, mut packer, mut samples) = (Shard::WHOLE, Packer::default(), Vec::new());
    let (mut start, mut number, mut last) = (epoch, 0, 0);
    loop {
        let message = tokio::select! {
            message = messages.next() => match message? {
                None => return Ok(()),
                Some(ControllerMessage::Ping(sent)) => GeneratorMessage::Pong { sent, now: epoch.elapsed() },
                Some(ControllerMessage::Prepare(assignment)) => {
                    part = assignment.part;
                    GeneratorMessage::Ready(Readiness { threads: 1, ..Readiness::default() })
                }
                Some(ControllerMessage::Begin { command, start: at }) => {
                    let each = part.share(slot_count(command.load.rate().ok_or("only open loops are simulated")?, TICK));
                    samples = (0..10).map(|_| operation(each)).collect();
                    (start, number, last) = (epoch + at, 0, command.duration.div_duration_f64(TICK).round() as u32);
                    continue;
                }
                Some(_) => continue,
            },
            () = sleep_until(start + TICK * (number + 1)), if number < last => {
                number += 1;
                let operations = vec![samples[number as usize % samples.len()].clone()];
                let tick = Tick { elapsed: TICK * number, operations, ..Tick::default() };
                GeneratorMessage::Tick(packer.pack(Handover { number: number.into(), tick, is_last: number == last, ..Handover::end() }))
            }
        };
        send(&mut output, &frame(&message)).await?;
    }
}
