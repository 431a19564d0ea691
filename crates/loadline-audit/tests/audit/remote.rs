#![cfg(test)]

use loadline_audit::{Clock, Job, Receiver, Remote};
use loadline_config::yaml::YamlFile;
use loadline_history::TriggerOutcome;
use loadline_plan::sender::{Api, Inputs, SenderFile, Timings};
use tokio::net::TcpSocket;

/// Runs `test` with a URL where a receiver listens, and one that refuses connections.
fn with_urls(test: impl AsyncFnOnce(String, String)) {
    let callback = super::receiver::sender("none").callback;
    let receiver = Receiver::start(([127, 0, 0, 1], 0).into(), callback, Clock::start()).unwrap();
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let [live, dead] = [receiver.address(), closed.local_addr().unwrap()].map(|address| format!("http://{address}"));
    loadline_net::local_runtime().unwrap().block_on(test(live, dead));
}

fn remote(trigger: &str, base_urls: &[String]) -> Remote {
    let text = format!(
        "targets: {{api: '{{{{ params.base_url }}}}'}}\ntrigger: {}\ncallback: {{execution_id: $.id, signature: none}}",
        trigger
            .replace("PING", "'{{ targets.api }}/loadline/ping?{{ correlation_id }}'")
            .replace("ABSENT", "'{{ targets.api }}/{{ correlation_id }}'")
    );
    let inputs =
        Inputs { base_urls, api_key: None, secrets: Vec::new(), timings: &Timings::default(), environment: &|_| None };
    let sender = SenderFile::parse(YamlFile::new("test.yaml", text)).unwrap().compile(&inputs).unwrap();
    Remote::new(sender, Clock::start(), 1)
}

#[test]
fn a_trigger_is_refused_only_if_no_request_of_it_can_have_been_acted_on() {
    with_urls(async |live, dead| {
        for (trigger, url, expected) in [
            ("{http: {method: POST, url: PING}}", &live, TriggerOutcome::Accepted),
            ("{http: {method: POST, url: ABSENT}}", &live, TriggerOutcome::Refused),
            ("{http: {method: POST, url: PING}}", &dead, TriggerOutcome::Refused),
            ("{http: {method: PUT, url: PING}}", &dead, TriggerOutcome::Unknown),
            ("{steps: [{http: {method: POST, url: PING}}, {http: ABSENT}]}", &live, TriggerOutcome::Unknown),
        ] {
            let triggered = remote(trigger, std::slice::from_ref(url)).trigger(&Job::default(), &"a".into(), 1).await;
            assert_eq!(triggered.trigger.outcome, expected, "{trigger} at {url}");
        }
    });
}

#[test]
fn a_call_to_any_instance_passes_over_a_dead_one() {
    with_urls(async |live, dead| {
        let remote = remote("{http: PING}", &[dead.clone(), live, dead]);
        let given = [("correlation_id", loadline_config::template::Value::text("a"))];
        for _ in &remote.sender.instances {
            let call = async |api: &Api| Some(remote.call(&api.trigger, &Job::default(), &given).await);
            assert_eq!(remote.at_any(call).await.unwrap().status, Some(204));
        }
    });
}
