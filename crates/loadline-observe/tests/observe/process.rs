use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use loadline_core::resources::{IncidentKind, Role, Usage};
use loadline_observe::{Limits, Observers, Source, machine, own_cpu_time};
use procfs_core::{FromRead, process::Stat};

use crate::{script::Script, waiting::until};

const MIB: u64 = 1 << 20;

fn process(component: &str, role: Role, pid: u32) -> Source {
    Source::Process { component: component.to_owned(), role, pid }
}

/// The kernel's count for a process and the children that it has reaped.
fn kernel_seconds(pid: u32) -> f64 {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).expect("the process runs");
    (stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64) as f64
        / rustix::param::clock_ticks_per_second() as f64
}

/// The next usage with rates. Any incident on the way fails the test.
async fn usage(observers: &mut Observers, component: &str) -> Usage {
    until(observers, |observation| {
        assert_eq!(observation.incidents, []);
        observation.components.get(component).filter(|usage| usage.span_seconds.is_some()).cloned()
    })
    .await
}

/// The CPU time of a script that is waiting. The first reading may be a late one from before it finished.
async fn settled_seconds(observers: &mut Observers, component: &str) -> f64 {
    usage(observers, component).await;
    usage(observers, component).await.cpu_seconds.expect("CPU is known")
}

#[tokio::test]
async fn cpu_agrees_with_the_kernel_across_children_short_and_long() {
    let script =
        "read _; for n in 1 2 3 4 5 6 7 8 9 10; do (burn 10); done; ( (burn 250); burn 50 ); (burn 200); echo; read _";
    let mut script = Script::start(script);
    let pid = script.pid();
    let mut observers = Observers::start(vec![script.source("api")]).await.unwrap();
    script.proceed();
    let worker = thread::spawn(move || (script.line(), script));
    while !worker.is_finished() {
        usage(&mut observers, "api").await;
    }
    let (observed, kernel) = (settled_seconds(&mut observers, "api").await, kernel_seconds(pid));
    assert!(kernel > 0.2 && (observed - kernel).abs() <= 0.05 * kernel + 0.02, "{observed} against {kernel}");
}

#[tokio::test]
async fn an_orphan_still_counts_and_its_exit_is_no_reset() {
    let mut script = Script::start(
        "exec 3<&0; ( (read _ <&3; burn 100; echo; read _ <&3) & echo $!; exec sleep 60 ) & wait; sleep 60",
    );
    let orphan: u32 = script.line().parse().unwrap();
    let parent = Stat::from_file(format!("/proc/{orphan}/stat")).unwrap().ppid;
    let mut observers = Observers::start(vec![script.source("api")]).await.unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(parent).unwrap(), rustix::process::Signal::KILL)
        .unwrap();
    settled_seconds(&mut observers, "api").await;
    script.proceed();
    script.line();
    let (burnt, with_orphan) = (kernel_seconds(orphan), settled_seconds(&mut observers, "api").await);
    assert!(burnt > 0.0 && with_orphan >= burnt, "{with_orphan} against {burnt}");
    script.proceed();
    assert!(settled_seconds(&mut observers, "api").await >= with_orphan);
}

#[tokio::test]
async fn a_tree_leaves_out_another_source_even_once_it_is_reaped() {
    let mut script = Script::start("exec 3<&0; (read _ <&3; (burn 200)) & echo $!; wait; echo; read _");
    let target = script.line().parse().unwrap();
    let sources = vec![process("generator", Role::Generator, script.pid()), process("api", Role::Target, target)];
    let mut observers = Observers::start(sources).await.unwrap();
    script.proceed();
    script.line();
    let incident = until(&mut observers, |observation| observation.incidents.first().cloned()).await;
    assert_eq!((incident.kind, incident.subject.as_str()), (IncidentKind::Restart, "api"));
    let (observed, kernel) = (settled_seconds(&mut observers, "generator").await, kernel_seconds(script.pid()));
    assert!(observed < kernel / 2.0, "{observed} against {kernel}");
    assert_eq!(observers.health(), None);
}

#[tokio::test]
async fn an_unreaped_target_has_exited_too() {
    let mut script = Script::start("read _");
    let mut observers = Observers::start(vec![script.source("api")]).await.unwrap();
    script.proceed();
    let observation = until(&mut observers, |seen| (!seen.incidents.is_empty()).then(|| seen.clone())).await;
    assert_eq!((observation.incidents[0].kind, observation.components.len()), (IncidentKind::Restart, 0));
}

#[tokio::test]
async fn pages_shared_by_forks_count_once() {
    let script = "big=$(head -c 20000000 /dev/zero | tr '\\0' x); echo; read _; exec 3<&0\n\
                  for n in 1 2 3 4; do (read _ <&3) & done; echo; wait";
    let mut script = Script::start(script);
    script.line();
    let mut observers = Observers::start(vec![script.source("api")]).await.unwrap();
    let alone = usage(&mut observers, "api").await.working_set_bytes.unwrap();
    script.proceed();
    script.line();
    usage(&mut observers, "api").await;
    let forked = usage(&mut observers, "api").await.working_set_bytes.unwrap();
    assert!(alone > 18 * MIB && forked > 18 * MIB && forked < alone * 3 / 2, "{alone} then {forked}");
}

#[tokio::test]
async fn many_small_processes_add_up_to_the_kernels_proportional_size() {
    let mut script = Script::start("exec 3<&0; for n in $(seq 30); do (read _ <&3) & echo $!; done; wait");
    let pids: Vec<_> = [script.pid().to_string()].into_iter().chain((0..30).map(|_| script.line())).collect();
    let mut observers = Observers::start(vec![script.source("api")]).await.unwrap();
    let proportional = |pid| {
        let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        text.split_whitespace().skip_while(|word| *word != "Pss:").nth(1).unwrap().parse::<f64>().unwrap() * 1024.0
    };
    let share = usage(&mut observers, "api").await.working_set_bytes.unwrap() as f64
        / pids.iter().map(proportional).sum::<f64>();
    assert!((0.7..1.4).contains(&share), "{share}");
}

#[tokio::test]
async fn the_busiest_thread_is_found_among_hundreds() {
    let mut observers = Observers::start(vec![process("own", Role::Generator, std::process::id())]).await.unwrap();
    static DONE: AtomicBool = AtomicBool::new(false);
    let work = |wait: fn()| {
        thread::spawn(move || {
            while !DONE.load(Ordering::Relaxed) {
                wait();
            }
        })
    };
    let threads: Vec<_> = (0..300).map(|_| work(thread::park)).chain([work(std::hint::spin_loop)]).collect();
    let before = own_cpu_time();
    until(&mut observers, |observation| {
        let usage = observation.components.get("own")?;
        (usage.busiest_thread? > usage.cpu_used_cores? / 2.0).then_some(())
    })
    .await;
    DONE.store(true, Ordering::Relaxed);
    threads.iter().for_each(|thread| thread.thread().unpark());
    assert!(own_cpu_time() > before);
}

#[tokio::test]
async fn only_a_stated_limit_is_a_quota_for_a_process_beside_loadline() {
    let script = Script::start("read _");
    let mut observers = Observers::start(vec![script.source("api"), Source::Host]).await.unwrap();
    let free = usage(&mut observers, "api").await;
    assert_eq!((free.cpu_quota_cores, free.memory_limit_bytes), (None, None));
    assert!(free.cpu_available_cores.unwrap() <= f64::from(machine().cpus));
    observers.set_limits("api", Limits { cpu_cores: Some(0.5), memory_bytes: Some(MIB) });
    let held = usage(&mut observers, "api").await;
    assert_eq!((held.cpu_quota_cores, held.memory_limit_bytes), (Some(0.5), Some(MIB)));
    let host = usage(&mut observers, "host").await;
    assert_eq!((host.role, host.memory_limit_bytes), (Role::Host, Some(machine().memory_bytes)));
    assert!(host.memory_utilization().unwrap() < 1.0 && host.cpu_utilization.is_some());
    assert_eq!(observers.describe()["api"], "process");
}

#[tokio::test]
async fn a_missing_process_is_an_error_with_a_remedy() {
    for pid in [0, 1 << 23, u32::MAX] {
        let error = Observers::start(vec![process("api", Role::Target, pid)]).await.unwrap_err().to_string();
        assert!(error.contains(&format!("no process {pid}")) && error.contains("--pid"), "{error}");
    }
}

#[tokio::test]
async fn a_stage_begins_with_the_incidents_so_far() {
    let script = Script::start("read _");
    let mut observers = Observers::start(vec![script.source("api")]).await.unwrap();
    assert_eq!(observers.begin_stage().await, []);
    drop(script);
    let mut incidents = Vec::new();
    for _ in 0..20 {
        incidents.extend(observers.begin_stage().await);
    }
    assert_eq!(incidents.iter().map(|incident| incident.kind).collect::<Vec<_>>(), [IncidentKind::Restart]);
}
