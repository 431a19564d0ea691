//! The process back end: each service is a process group of its own, with a log file.

mod set;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use loadline_core::fault::FaultKind;
use loadline_observe::Source;
use nix::sys::signal::Signal;
use set::{MARK, ProcessSet};

use crate::{
    Claim, Cleared, Condition, DATA_DIRECTORY, OWN_COMMAND, ServicePlan, StackError, StackPlan,
    error::tail,
    state::{at, project_directory},
};

const PROCESS_SETS: &str = "families.json";
const PREFIX: &str = "processes-";

pub struct Processes {
    /// Of a directory of its own, so that several runs of one plan can go on at once.
    claim: Claim,
    working_directory: PathBuf,
    services: RefCell<BTreeMap<String, (Child, ProcessSet)>>,
}

impl Processes {
    pub fn prepare(plan: &StackPlan) -> Result<Self, StackError> {
        let directory = project_directory(&plan.project)?.join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        fs::create_dir_all(directory.join("data")).map_err(at(&directory))?;
        let claim = Claim::directory(directory)?.ok_or_else(|| StackError::Busy(plan.project.clone()))?;
        Ok(Self { claim, working_directory: plan.directory.clone(), services: RefCell::default() })
    }

    pub fn data_directory(&self) -> PathBuf {
        self.claim.directory.join("data")
    }

    pub fn start(&self, service: &ServicePlan) -> Result<(), StackError> {
        let directory = &self.claim.directory;
        let local = |text: &String| text.replace(DATA_DIRECTORY, &self.data_directory().to_string_lossy());
        let mark = directory.join(&service.name).to_string_lossy().into_owned();
        let spawn = || {
            let log = File::options().create(true).append(true).open(self.log_path(&service.name))?;
            let program =
                if service.command[0] == OWN_COMMAND { env::current_exe()? } else { local(&service.command[0]).into() };
            Command::new(program)
                .args(service.command[1..].iter().map(local))
                .envs(service.env.iter().map(|(name, value)| (name, local(value))))
                .env(MARK, &mark)
                .current_dir(&self.working_directory)
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                // Out of reach of the terminal's Ctrl-C, or its exit would be reported as the target's crash.
                .process_group(0)
                .spawn()
        };
        let failed =
            |cause| StackError::Spawn { service: service.name.clone(), program: service.command[0].clone(), cause };
        let child = spawn().map_err(failed)?;
        let set = ProcessSet::of(child.id(), mark);
        let mut services = self.services.borrow_mut();
        services.insert(service.name.clone(), (child, set));
        let sets: Vec<_> = services.values().map(|(_, set)| set).collect();
        let record = directory.join(PROCESS_SETS);
        serde_json::to_vec(&sets).map_err(Into::into).and_then(|json| fs::write(&record, json)).map_err(at(&record))
    }

    pub fn source(&self, service: &ServicePlan) -> Option<Source> {
        let pid = self.services.borrow().get(&service.name)?.0.id();
        cfg!(target_os = "linux").then(|| Source::Process { component: service.name.clone(), role: service.role, pid })
    }

    pub fn condition(&self, service: &str) -> Condition {
        let mut services = self.services.borrow_mut();
        let Some((child, set)) = services.get_mut(service) else { return Condition::Ended };
        match child.try_wait() {
            Ok(None) if set.is_paused() => Condition::Paused,
            Ok(None) => Condition::Running,
            _ => Condition::Ended,
        }
    }

    pub async fn fault(&self, service: &str, fault: FaultKind) {
        let set = self.set(service);
        let inflict = move || match fault {
            FaultKind::Kill => drop(set::end(&set, Signal::SIGKILL)),
            FaultKind::Stop | FaultKind::Restart => drop(set::end(&set, Signal::SIGTERM)),
            FaultKind::Pause | FaultKind::Lock => set::pause(&set),
        };
        // `condition` tells whether it landed.
        let _ = tokio::task::spawn_blocking(inflict).await;
    }

    pub fn resume(&self, service: &str) {
        set::signal(&self.set(service), Signal::SIGCONT);
    }

    pub fn log(&self, service: &str) -> String {
        let mut end = Vec::new();
        if let Ok(mut log) = File::open(self.log_path(service)) {
            // A log shorter than this cannot be sought in, and is read from its start.
            let _ = log.seek(SeekFrom::End(-4096));
            let _ = log.read_to_end(&mut end);
        }
        tail(&end)
    }

    pub fn remove(&self) -> Result<(), StackError> {
        let (mut children, sets): (Vec<_>, Vec<_>) = self.services.take().into_values().unzip();
        set::end(&sets, Signal::SIGTERM);
        children.iter_mut().for_each(|child| drop(child.try_wait()));
        fs::remove_dir_all(&self.claim.directory).map_err(at(&self.claim.directory))
    }

    /// Ends the processes of the project's stacks that no living command holds.
    pub fn clear(project: &str) -> Result<Cleared, StackError> {
        let root = project_directory(project)?;
        let mut cleared = Cleared::default();
        for entry in fs::read_dir(&root).map_err(at(&root))?.flatten() {
            if !entry.file_name().to_string_lossy().starts_with(PREFIX) {
                continue;
            }
            let Some(claim) = Claim::directory(entry.path())? else {
                cleared.in_use += 1;
                continue;
            };
            // The mark finds a service that was started too late to be recorded.
            let recorded =
                fs::read(claim.directory.join(PROCESS_SETS)).ok().and_then(|json| serde_json::from_slice(&json).ok());
            let mut sets: Vec<ProcessSet> = recorded.unwrap_or_default();
            sets.push(ProcessSet::marked_under(&claim.directory));
            cleared.processes += set::end(&sets, Signal::SIGTERM);
            fs::remove_dir_all(&claim.directory).map_err(at(&claim.directory))?;
        }
        Ok(cleared)
    }

    fn set(&self, service: &str) -> Vec<ProcessSet> {
        self.services.borrow().get(service).map(|(_, set)| set.clone()).into_iter().collect()
    }

    fn log_path(&self, service: &str) -> PathBuf {
        self.claim.directory.join(format!("{service}.log"))
    }
}
