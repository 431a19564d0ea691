use std::thread;

use loadline_lab::Running;
use serde_json::{Value, json};

use super::rig::{Rig, created};
use crate::client::{Reply, open_at};

on_both_databases!(
    a_job_lives_and_dies,
    executions_are_filtered_and_paged,
    errors_have_cronlites_shapes,
    instances_can_start_together_on_an_empty_database,
    a_foreign_or_newer_database_is_refused_by_name,
);

const ABSENT: &str = "00000000-0000-4000-8000-000000000000";

fn ids(reply: Reply, list: &str) -> Vec<String> {
    reply.json()[list].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().into()).collect()
}

async fn a_job_lives_and_dies(rig: Rig) {
    let api = rig.start("");
    let other = rig.job(&api, "204").await;
    let fields = json!({"name": "Night's 100%", "cron_expression": "0 0 29 2 *", "timezone": "Europe/Paris",
        "webhook_url": format!("{}/204", rig.receiver), "webhook_secret": "s3cret", "tags": {"run": "r:1"}});
    let reply = api.call("POST", "/jobs", fields).await;
    assert!(!reply.text.contains("s3cret"));
    let (mut expected, job) = (reply.json(), created(reply));
    let path = format!("/jobs/{job}");
    expected["recent_executions"] = json!([]);
    assert_eq!(api.get(&path).await.json(), expected);

    assert_eq!(api.post(&format!("{path}/pause")).await.json()["enabled"], false);
    let refused = api.post(&format!("{path}/trigger")).await;
    assert_eq!((refused.status, &refused.json()["error"]["code"]), (409, &json!("job_disabled")));
    for query in ["tag=run:r:1", "enabled=false", "name=night", "name=%25", "limit=1"] {
        assert_eq!(ids(api.get(&format!("/jobs?{query}")).await, "jobs"), [&*job], "{query}");
    }
    assert_eq!(ids(api.get("/jobs?offset=1").await, "jobs"), [other]);
    assert_eq!(api.post(&format!("{path}/resume")).await.json()["enabled"], true);

    assert_eq!(api.call("PATCH", &path, json!({"name": "renamed"})).await.json()["tags"], json!({"run": "r:1"}));
    let execution = api.trigger(&job).await;
    api.await_status(&execution, "delivered").await;
    assert_eq!(rig.callbacks()[0].field("job_name"), "renamed");
    assert!(rig.callbacks()[0].is_signed());
    assert_eq!(ids(api.get(&path).await, "recent_executions"), [execution]);

    assert_eq!(api.call("DELETE", &path, Value::Null).await.status, 204);
    assert_eq!(api.call("DELETE", &path, Value::Null).await.status, 404);
    assert_eq!([rig.count("executions").await, rig.count("delivery_attempts").await], [0, 0]);
}

async fn executions_are_filtered_and_paged(rig: Rig) {
    let api = rig.start("");
    let job = rig.job(&api, "204").await;
    let mut all = Vec::new();
    for _ in 0..4 {
        all.insert(0, api.trigger(&job).await);
        api.await_status(&all[0], "delivered").await;
    }
    let second = api.get(&format!("/executions/{}", all[1])).await.json()["created_at"].as_str().unwrap().to_owned();
    for (query, expected) in [
        ("status=delivered&trigger_type=manual", &all[..]),
        ("limit=2&offset=1", &all[1..3]),
        (&format!("since={second}"), &all[..2]),
        (&format!("until={second}"), &all[1..]),
        ("status=failed", &[]),
        ("trigger_type=scheduled", &[]),
    ] {
        assert_eq!(ids(api.get(&format!("/jobs/{job}/executions?{query}")).await, "executions"), expected, "{query}");
    }
    assert_eq!(api.get(&format!("/jobs/{ABSENT}/executions")).await.json(), json!({"executions": []}));
}

async fn errors_have_cronlites_shapes(rig: Rig) {
    let api = rig.start("");
    let keyless = async |path| Reply::read(open_at(api.address, http::Request::get(path), "".into()).await).await;
    let refused = keyless("/jobs").await;
    assert_eq!((refused.status, refused.json()), (401, json!({"error": "unauthorized"})));
    assert_eq!(keyless("/health?verbose=true").await.json(), json!({"database": "healthy", "status": "ok"}));

    let code = |reply: Reply| format!("{} {}", reply.status, reply.json()["error"]["code"].as_str().unwrap());
    assert_eq!(code(api.post(&format!("/jobs/{ABSENT}/trigger")).await), "404 job_not_found");
    assert_eq!(code(api.get(&format!("/executions/{ABSENT}")).await), "404 execution_not_found");
    for (field, value, expected) in [
        ("cron_expression", json!("* * * * * *"), "422 invalid_cron"),
        ("cron_expression", json!("0 0 31 2 *"), "422 invalid_cron"),
        ("timezone", json!("Mars/Olympus"), "422 invalid_cron"),
        ("webhook_url", json!("nowhere"), "422 invalid_webhook_url"),
        ("webhook_timeout_seconds", json!(-1), "422 invalid_timeout"),
        ("name", json!("a\0b"), "422 invalid_text"),
    ] {
        let mut fields = json!({"cron_expression": "* * * * *", "webhook_url": rig.receiver});
        fields[field] = value;
        assert_eq!(code(api.call("POST", "/jobs", fields).await), expected, "{field}");
    }
    let plain = [api.post("/jobs").await, api.get("/jobs/1").await, api.get("/x").await, api.post("/health").await];
    assert_eq!(plain.map(|reply| reply.status), [400, 400, 404, 405]);

    let limited = rig.start("--rate-limit 1");
    let replies = futures_util::future::join_all([(); 8].map(|()| limited.get("/jobs"))).await;
    assert!(replies.iter().any(|reply| reply.status == 200));
    assert!(replies.iter().any(|reply| reply.status == 429 && reply.json() == json!({"error": "rate limit exceeded"})));
}

async fn instances_can_start_together_on_an_empty_database(rig: Rig) {
    let instances =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(|| rig.start(""))).map(|start| start.join().unwrap()));
    let job = rig.job(&instances[0], "204").await;
    for instance in &instances {
        instance.await_status(&instance.trigger(&job).await, "delivered").await;
    }
    assert_eq!(rig.count("loadline_schema WHERE version = 1").await, 1);
}

async fn a_foreign_or_newer_database_is_refused_by_name(rig: Rig) {
    let refusal = || Running::start(&["scheduler", "--database-url", &rig.database]).unwrap_err().to_string();
    rig.sql("CREATE TABLE invoices (total integer)").await;
    assert!(refusal().contains("belongs to another program, having the table `invoices`"), "{}", refusal());
    rig.sql("DROP TABLE invoices").await;
    drop(rig.start(""));
    rig.sql("UPDATE loadline_schema SET version = 99").await;
    assert!(refusal().contains("schema is version 99"), "{}", refusal());
}
