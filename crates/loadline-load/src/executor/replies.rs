//! Compares a reply with those that its request had at low load, for [`loadline_core::replies`].

use loadline_core::{
    replies::{Shape, Usual, UsualReplies},
    tally::Subject,
};
use loadline_net::{ReplyNote, Response, Trace};

use super::{Executor, OperationRun, Recorder};
use crate::{Operation, Step};

const NOT_MODIFIED: u16 = 304;

/// By the index of the operation, and then of the step.
pub(super) struct ExpectedReplies(Vec<Vec<Option<Usual>>>);

impl Executor {
    pub fn expect(&self, usual: &UsualReplies) {
        let of_steps = |operation: &Operation| {
            let subject =
                |step: &Step| Subject::new(&operation.name, (operation.steps.len() > 1).then_some(&step.name));
            operation.steps.iter().map(|step| usual.get(&subject(step)).cloned()).collect()
        };
        self.expected.replace(Some(ExpectedReplies(self.workload.operations.iter().map(of_steps).collect())));
    }

    /// A check of the body replaces this, and a cache's 304 is meant to be quick and empty.
    pub fn compare_reply(&self, response: &Response, step: &Step, trace: &Trace, run: &OperationRun<'_>) {
        let (Some(ExpectedReplies(expected)), Recorder::Stats(_, operation)) =
            (&*self.expected.borrow(), &run.recorder)
        else {
            return;
        };
        if step.check.needs_body() || response.status() == NOT_MODIFIED {
            return;
        }
        let (usual, time) = (&expected[*operation][run.step], trace.wire_time().unwrap_or_default());
        let is_quick = usual.as_ref().is_some_and(|usual| time < usual.quick);
        // Most replies are let through here, without a look at their headers.
        if !is_quick && usual.as_ref().is_some_and(|usual| usual.has_size_near(trace.body_bytes())) {
            return;
        }
        let shape = Shape::new(trace.body_bytes(), response.header("content-type"), !response.codings().is_empty());
        let note = if is_quick { ReplyNote::Unusual } else { ReplyNote::New(shape) };
        trace.note_reply(usual.as_ref().is_none_or(|usual| !usual.has_one_like(shape)).then_some(note));
    }
}
