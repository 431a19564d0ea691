//! What the replies to the sender's status operations say.

use std::sync::Arc;

use loadline_config::JsonPath;
use loadline_history::{Id, SenderTimes, State};
use loadline_plan::sender::StatusShape;

use super::{ApiReply, Remote};
use crate::receiver::events::first;

/// One execution, as a status look-up has it.
#[derive(Debug, Clone)]
pub struct Looked {
    pub id: Option<Id>,
    pub state: State,
    pub text: Arc<str>,
    pub times: SenderTimes,
}

impl Remote {
    /// Reads the reply to a `status` operation. A 404 is an answer.
    pub fn one(&self, reply: &ApiReply) -> Result<Looked, String> {
        match reply.status {
            Some(404) => Ok(Looked { id: None, state: State::Missing, text: "".into(), times: SenderTimes::default() }),
            _ => self.looked(self.readable(reply)?, &reply.body),
        }
    }

    /// Reads the reply to a `list` operation.
    pub fn page(&self, reply: &ApiReply) -> Result<Vec<Looked>, String> {
        let shape = self.readable(reply)?;
        let items = shape.items.as_ref().and_then(|path| path.find(&reply.body).ok());
        let items = items.ok_or("the list of executions is not JSON")?;
        items.iter().map(|item| self.looked(shape, item.as_str().as_bytes())).collect()
    }

    fn readable(&self, reply: &ApiReply) -> Result<&StatusShape, String> {
        match self.explain(reply) {
            Some(why) => Err(why),
            None => self.sender.status.as_ref().ok_or_else(|| "the sender file has no `status`".to_owned()),
        }
    }

    fn looked(&self, shape: &StatusShape, json: &[u8]) -> Result<Looked, String> {
        let field = |path: &Option<JsonPath>| first(path.as_ref()?, json);
        let time = |path| field(path)?.parse().ok();
        let text = first(&shape.status, json).ok_or("a reply has nothing at the sender file's `fields.status`")?;
        let is_in = |words: &[String]| words.iter().any(|word| *word == text);
        let state = match (is_in(&shape.delivered), is_in(&shape.failed)) {
            (true, _) => State::Delivered,
            (_, true) => State::Failed,
            _ => State::Pending,
        };
        let times = SenderTimes {
            scheduled_at: time(&shape.scheduled_at),
            fired_at: time(&shape.fired_at),
            created_at: time(&shape.created_at),
        };
        Ok(Looked { id: field(&shape.id).map(Id::from), state, text: text.into(), times })
    }
}
