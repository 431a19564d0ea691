#![cfg(test)]

use std::{sync::Arc, time::Duration};

use loadline_audit::{BODY_LIMIT, CallbackProgress, Clock, Hook, Receiver, Verifier};
use loadline_config::yaml::YamlFile;
use loadline_history::{Act, Id, ReceiverReply, Scripted, Signature, StrayKind};
use loadline_plan::sender::{Inputs, Sender, SenderFile, Timings};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

fn compile(callback: &str) -> Sender {
    let text = format!("trigger: {{http: 'http://127.0.0.1:1/{{{{ correlation_id }}}}'}}\ncallback: {callback}");
    let (secrets, timings) = (vec!["s3cret"], &Timings::default());
    let inputs = Inputs { base_urls: &[], api_key: None, secrets, timings, environment: &|_| None };
    SenderFile::parse(YamlFile::new("test.yaml", text)).unwrap().compile(&inputs).unwrap()
}

pub fn sender(scheme: &str) -> Sender {
    compile(&format!("{{execution_id: {{header: id, json: $.id}}, signature: {scheme}}}"))
}

fn start(sender: Sender, acts: &[Act]) -> Receiver {
    let verifier = sender.callback.scheme.as_ref().map(|scheme| Verifier::new(scheme, &sender.secrets).unwrap());
    let receiver = Receiver::start(([127, 0, 0, 1], 0).into(), sender.callback, Clock::start()).unwrap();
    let script = acts.iter().copied().map(Scripted::at_once).collect();
    receiver.open(Some("token"), Arc::new(Hook { case: 7, script, verifier }));
    receiver
}

async fn write(receiver: &Receiver, bytes: &str) -> TcpStream {
    let mut stream = TcpStream::connect(receiver.address()).await.unwrap();
    stream.write_all(bytes.as_bytes()).await.unwrap();
    stream
}

async fn send(receiver: &Receiver, path: &str, headers: &str, body: &str) -> TcpStream {
    write(receiver, &format!("POST {path} HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())).await
}

/// `None` if the connection closes first.
async fn status(mut stream: TcpStream) -> Option<u16> {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.ok()?;
    str::from_utf8(&line[9..]).ok()?.parse().ok()
}

async fn post(receiver: &Receiver, headers: &str, body: &str) -> Option<u16> {
    status(send(receiver, "/hook/token", headers, body).await).await
}

#[tokio::test]
async fn each_execution_has_its_own_place_in_the_script() {
    let receiver = start(sender("none"), &[Act::Answer(503), Act::Drop, Act::Answer(204)]);
    let mut statuses = Vec::new();
    for id in ["a", "b", "a", "a", "a", "b"] {
        statuses.push(post(&receiver, &format!("id: {id}\r\n"), "").await);
    }
    assert_eq!(statuses, [Some(503), Some(503), None, Some(204), Some(204), None]);
    assert_eq!((receiver.progress("a").accepted, receiver.progress("b").accepted), (true, false));
    let callbacks = receiver.finish().callbacks;
    assert_eq!([callbacks[0].reply, callbacks[2].reply], [ReceiverReply::Answered(503), ReceiverReply::Dropped]);
    assert!(callbacks.iter().all(|callback| callback.case == 7 && callback.ended_at >= Some(callback.arrived_at)));
}

#[tokio::test]
async fn a_sender_that_gives_up_is_seen_to() {
    let (receiver, id) = (start(sender("none"), &[Act::Hang]), Id::from("a"));
    let first = send(&receiver, "/hook/token", "id: a\r\n", "").await;
    let open = receiver.changed(&id, CallbackProgress::default()).await;
    let _held = send(&receiver, "/hook/token", "id: b\r\n", "").await;
    receiver.changed(&"b".into(), CallbackProgress::default()).await;
    drop(first);
    assert_eq!((open.reply, receiver.changed(&id, open).await.reply), (ReceiverReply::Open, ReceiverReply::HungUp));
    let replies: Vec<_> = receiver.finish().callbacks.iter().map(|callback| callback.reply).collect();
    assert_eq!(replies, [ReceiverReply::HungUp, ReceiverReply::Open]);
}

#[tokio::test]
async fn a_delay_is_kept_and_an_expected_id_follows_its_own_hook() {
    let receiver = start(sender("none"), &[Act::Answer(204)]);
    let delay = Duration::from_millis(50);
    let script = vec![Scripted { delay, act: Act::Answer(202) }];
    receiver.expect(&"a".into(), Arc::new(Hook { case: 9, script, verifier: None }));
    assert_eq!(post(&receiver, "id: a\r\n", "").await, Some(202));
    let callback = receiver.finish().callbacks.remove(0);
    assert!(callback.case == 9 && callback.ended_at.unwrap().since(callback.arrived_at) >= delay);
}

#[tokio::test]
async fn strays_are_counted_and_do_no_harm() {
    let receiver = start(sender("github"), &[Act::Answer(204)]);
    assert_eq!(status(send(&receiver, "/hook/other", "id: a\r\n", "").await).await, Some(404));
    assert_eq!(post(&receiver, "", "{not json").await, Some(400));
    assert_eq!(post(&receiver, &format!("id: {}\r\n", "a".repeat(300)), "").await, Some(400));
    assert_ne!(post(&receiver, "id: a\r\n", &"x".repeat(BODY_LIMIT + 1)).await, Some(204));
    assert_eq!(status(write(&receiver, "\0\0\0\r\n\r\n").await).await, Some(400));
    assert_eq!(post(&receiver, "id: a\r\n", &"x".repeat(BODY_LIMIT)).await, Some(204));
    let received = receiver.finish();
    let counts = [(StrayKind::UnknownPath, 1), (StrayKind::Oversized, 1), (StrayKind::Malformed, 3)];
    assert_eq!(received.strays.counts, counts.into());
    assert_eq!(serde_json::json!(received.strays.unreadable), serde_json::json!({"7": 1}));
    assert_eq!(received.callbacks.iter().map(|it| it.signature).collect::<Vec<_>>(), [Signature::Missing]);
}

#[tokio::test]
async fn ids_and_payloads_are_read_for_each_event() {
    let receiver = start(sender("none"), &[Act::Answer(204)]);
    post(&receiver, "id: a\r\n", r#"{"id":"b"}"#).await;
    post(&receiver, "id: 7\r\n", r#"{"id":7}"#).await;
    post(&receiver, "id: c\r\n", "").await;
    post(&receiver, "", r#"{"id":"d"}"#).await;
    let others: Vec<_> = receiver.finish().callbacks.into_iter().map(|callback| callback.other_id).collect();
    assert_eq!(others, [Some("a".into()), None, Some("".into()), Some("".into())]);

    let batches = compile("{events: '$[*]', execution_id: $.id, payload: $.data, signature: none}");
    let receiver = start(batches, &[Act::Answer(204)]);
    post(&receiver, "", r#"[{"id":"a","data":1,"try":1},{"id":"b","data":2}]"#).await;
    post(&receiver, "", r#"[{"id":"a","data":1,"try":2}]"#).await;
    assert_eq!(post(&receiver, "", "[]").await, Some(204));
    let [a, b, again] = receiver.finish().callbacks.try_into().unwrap();
    assert_eq!([&*a.execution_id, &b.execution_id, &again.execution_id], ["a", "b", "a"]);
    assert!(a.request == b.request && a.request != again.request && a.digest == again.digest && a.digest != b.digest);
}
