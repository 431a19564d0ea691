use super::*;

const SMALL: &str = "
trigger:
  http: {url: 'http://127.0.0.1:1/send', json: {id: '{{ correlation_id }}', to: '{{ callback_url }}'}}
callback: {execution_id: $.id, signature: none}
";

fn compile(file: Result<SenderFile, PlanError>, secrets: &[String], timings: &Timings) -> Result<Sender, String> {
    let inputs = Inputs {
        base_urls: &[],
        api_key: Some("{{ key"),
        secrets: secrets.iter().map(String::as_str).collect(),
        timings,
        environment: &|_| None,
    };
    file.and_then(|file| file.compile(&inputs)).map_err(|error| error.to_string())
}

fn refusal(text: &str, secrets: &[String]) -> String {
    compile(SenderFile::parse(YamlFile::new("mine.yaml", text)), secrets, &Timings::default()).err().unwrap()
}

#[test]
fn a_sender_is_known_by_what_its_operations_use() {
    let traits = |file| {
        let sender = compile(file, &[], &Timings::default()).unwrap();
        (sender.takes_url, sender.takes_ids, sender.secrets.len())
    };
    assert_eq!(traits(SenderFile::load("cronlite")), (true, false, 1));
    assert_eq!(traits(SenderFile::load("alertmanager")), (false, true, 0));
    assert_eq!(traits(SenderFile::parse(YamlFile::new("mine.yaml", SMALL))), (true, true, 0));
}

#[test]
fn a_value_in_the_middle_of_a_path_keeps_both_slashes() {
    let sender = compile(SenderFile::load("cronlite"), &[], &Timings::default()).unwrap();
    let trigger = &sender.instances[0].trigger;
    let mut values = trigger.begin(0, &[], &[("job_id", loadline_config::template::Value::text("a/b"))]).unwrap();
    let Some(loadline_load::Action::Http(request)) = trigger.operation.steps.first().map(|step| &step.action) else {
        panic!("the trigger is an HTTP request")
    };
    let request = request.render(&mut values).unwrap();
    assert_eq!(request.url.path(), "/jobs/a%2Fb/trigger");
    assert_eq!(request.headers["authorization"], "Bearer {{ key");
}

#[test]
fn a_compose_stack_has_its_ports_its_prefix_and_either_image() {
    let lay_out = |image: Option<&str>| {
        let environment = &|name: &str| image.filter(|_| name == "CRONLITE_IMAGE").map(str::to_owned);
        let inputs = Inputs {
            base_urls: &[],
            api_key: Some("key"),
            secrets: Vec::new(),
            timings: &Timings::default(),
            environment,
        };
        let choice = StackChoice { backend: loadline_stack::Backend::Compose, project: None, overrides: None };
        SenderFile::load("cronlite").unwrap().lay_out(&choice, &inputs, None, "abc").unwrap()
    };
    let (own, real) = (lay_out(None), lay_out(Some("cronlite:1")));
    assert_eq!((own.is_stand_in(), real.is_stand_in()), (true, false));
    assert_eq!((&*own.plan.project, own.receiver_port), ("cronlite-benchmark-abc", 19090));
    let ports: Vec<_> = own.plan.services.iter().map(|service| service.address.unwrap().to_string()).collect();
    assert_eq!(ports, ["127.0.0.1:15432", "127.0.0.1:18080", "127.0.0.1:18081", "127.0.0.1:18082"]);
    let inside = &own.plan.services[3].env["DATABASE_URL"];
    assert_eq!(own.database_url, Some(inside.replace("postgres:5432", "127.0.0.1:15432")));
}

#[test]
fn only_a_stand_in_or_a_stated_backoff_shortens_the_built_in_policy() {
    let first_wait = |stand_in, backoff| {
        let timings = Timings { fast_test: true, stand_in, backoff, ..Timings::default() };
        let sender = compile(SenderFile::load("cronlite"), &[], &timings).unwrap();
        (sender.is_shortened, sender.promises.wait_after(1).unwrap().as_millis())
    };
    assert_eq!(first_wait(false, None), (false, 30_000));
    assert_eq!(first_wait(true, None), (true, 300));
    assert_eq!(first_wait(false, Some(vec![Duration::from_millis(7)])), (true, 7));
}

#[test]
fn a_file_that_could_not_be_audited_is_refused_in_its_place() {
    let cases = [
        ("{{ correlation_id }}", "1", "nothing ties a callback to this trigger"),
        ("{{ correlation_id }}", "{{ corelation_id }}", "did you mean `correlation_id`"),
        ("none", "github", "there is no secret to verify with"),
        ("none", "strip", "did you mean `stripe`"),
        ("none", "{header: a, content: '{timestamp}.{body}'}", "needs `timestamp_header`"),
        ("none", "{header: a, content: x}", "must cover `{body}`"),
        ("$.id", "{}", "give a `header`"),
        ("none}", "none}\npromises: {retry: {on: 5xx}}", "give either `backoff`"),
        ("none}", "none}\nstatus: {fields: {status: $.s}, delivered: [a]}", "give `one`, `list` or both"),
    ];
    for (from, to, message) in cases {
        let refusal = refusal(&SMALL.replace(from, to), &[]);
        assert!(refusal.contains(message) && refusal.contains("mine.yaml:"), "{refusal}");
    }
}

#[test]
fn an_empty_or_undecodable_secret_is_refused() {
    assert!(refusal(&SMALL.replace("none", "github"), &[String::new()]).contains("is empty"));
    assert!(refusal(&SMALL.replace("none", "svix"), &["whsec_".into()]).contains("is empty"));
    assert!(refusal(&SMALL.replace("none", "svix"), &["whsec_#".into()]).contains("not base64"));
}

#[test]
fn the_documented_stack_of_processes_has_a_database_to_fault_and_no_stand_in() {
    let recipe = include_str!("../../../../docs/faults.md").split("```yaml").nth(1).unwrap().split("```").next();
    let operations = BUILT_IN[1].1.split("\nmanaged:").next();
    let file =
        SenderFile::parse(YamlFile::new("cronlite.yaml", [operations.unwrap(), recipe.unwrap()].concat())).unwrap();
    let inputs = Inputs {
        base_urls: &[],
        api_key: Some("key"),
        secrets: Vec::new(),
        timings: &Timings::default(),
        environment: &|_| None,
    };
    let choice = StackChoice { backend: loadline_stack::Backend::Process, project: None, overrides: None };
    let managed = file.lay_out(&choice, &inputs, None, "abc").unwrap();
    assert!(matches!(&managed.store, Some(Store::Service(name)) if name == "postgres") && !managed.is_stand_in());
    assert_eq!(managed.instances.len(), 2);
}
