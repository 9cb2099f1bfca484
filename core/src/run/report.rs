//! The report on a run, as `--report` writes it.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::hangs::has_timed_out;
use super::memory::Holder;
use super::reproduction::Reproduction;
use super::streams::StreamTail;
use crate::attribution;
use crate::claims::{LaunchBlame, MAX_SUSPECTS, TestClaim};
use crate::incident::Incident;
use crate::jobs::JobAccount;
use crate::logs::Runner;
use crate::marks::{Outcome, SpanKind};
use crate::time::Micros;
use crate::verdict::{RunTest, TestRole, Tie, Verdict};

#[derive(Clone, Debug, Serialize)]
pub struct RunIncident {
    #[serde(flatten)]
    pub incident: Incident,
    pub tie: Tie,
}

/// What a run has found out about one of the daemon's incidents.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribution {
    pub incident: u64,
    pub tests: Vec<TestClaim>,
    pub recorded: LaunchBlame,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub cause: String,
    pub exit_code: u8,
    /// Of the first fault, or of the hang.
    #[serde(flatten)]
    pub recorded: LaunchBlame,
    /// The same for each later fault.
    pub further_launches: Vec<LaunchBlame>,
    /// The host of `rank`, where the output names it.
    pub host: Option<String>,
    /// Each rank's part, as the output shows it.
    pub job: Option<JobAccount>,
    /// Those that are exact, and then the suspects by rank.
    pub culprits: Vec<TestClaim>,
    /// With suspects only: how many more tests ran before the fault. They are less likely, but not cleared.
    pub unlisted_suspects: usize,
    pub victims: Vec<String>,
    pub unrelated: Vec<String>,
    pub undetermined: Vec<String>,
    /// Failed of the cause in the verdict, where that breaks no context.
    pub affected: Vec<String>,
    pub running: Vec<String>,
    /// With `--keep-going`: the tests that got their result in a later process, and those that never got one.
    pub recovered: Vec<String>,
    pub not_run: Vec<String>,
    /// What `--isolate` found.
    pub reproductions: Vec<Reproduction>,
    /// How often tests were started again, for either flag.
    pub reruns: u32,
    /// The run's own, and those that may be.
    pub incidents: Vec<RunIncident>,
    pub other_incidents: Vec<RunIncident>,
    pub peak_memory_bytes: Option<u64>,
    /// When memory ran out.
    pub memory_holders: Vec<Holder>,
    /// What compute-sanitizer found.
    pub faulting_kernel: Option<String>,
    /// What faults were read from.
    pub watched: String,
    /// Why launches were not recorded.
    pub recorder_off: Option<String>,
    /// How many kernel launches the recorder saw.
    pub kernel_count: u64,
    /// Of the processes that are blamed.
    pub streams: Vec<StreamTail>,
    pub notes: Vec<String>,
    pub advice: String,
    pub runner: Option<Runner>,
    pub duration_us: Micros,
    /// Their times count from the start of the run.
    pub tests: Vec<RunTest>,
    #[serde(skip)]
    pub started: Micros,
    /// The run's GPU memory: time and bytes.
    #[serde(skip)]
    pub memory_curve: Vec<(Micros, u64)>,
    /// The driver showed that the fault is the run's own.
    #[serde(skip)]
    pub fault_is_proven: bool,
    /// Advice from a device assert's own message.
    #[serde(skip)]
    pub fitting_advice: Option<String>,
    /// The culprit, if the fault was in a process that it started.
    #[serde(skip)]
    pub fault_in_subprocess: Option<String>,
    #[serde(skip)]
    pub rerun: Option<Vec<String>>,
    #[serde(skip)]
    pub place: Option<String>,
}

impl Report {
    pub fn exact_culprits(&self) -> impl Iterator<Item = &TestClaim> {
        self.culprits.iter().filter(|culprit| culprit.is_exact())
    }

    pub(super) fn add_culprits(&mut self, claims: impl IntoIterator<Item = TestClaim>) {
        attribution::merge(&mut self.culprits, claims);
    }

    /// What the recorder says of each fault, earliest first.
    pub fn launches(&self) -> impl Iterator<Item = &LaunchBlame> {
        [&self.recorded].into_iter().chain(&self.further_launches).filter(|blame| blame.likeliest().is_some())
    }

    pub fn add_launch(&mut self, blame: LaunchBlame) {
        if self.recorded == LaunchBlame::default() {
            self.recorded = blame;
        } else if blame.likeliest().is_some() {
            self.further_launches.push(blame);
        }
    }

    /// The recorder knows the rank better than the output does, so an account that names another is left out.
    pub(super) fn add_job(&mut self, job: Option<JobAccount>) {
        self.job = job.filter(|job| self.recorded.rank.is_none_or(|rank| job.rank == Some(rank)));
        if let Some(job) = &self.job {
            self.recorded.rank = job.rank;
            self.host.clone_from(&job.host);
        }
    }

    /// Whether the launches and allocations of processes with no error can explain it, or show that a silent job
    /// was still at work. They take time to look up.
    pub fn needs_whole_traces(&self) -> bool {
        matches!(self.verdict, Verdict::OutOfMemory | Verdict::Hang) || self.tests.iter().any(has_timed_out)
    }

    pub fn failed_tests(&self) -> impl Iterator<Item = &RunTest> {
        self.tests.iter().filter(|test| test.outcome == Some(Outcome::Failed))
    }

    /// What the daemon should know of each of the run's own faults.
    pub fn attributions(&self) -> Vec<Attribution> {
        let own = self.incidents.iter().filter(|seen| seen.tie == Tie::Own && seen.incident.is_application_fault());
        let faults: Vec<&Incident> = own.map(|seen| &seen.incident).filter(|fault| !fault.expected).collect();
        let attribution_of = |fault: &&Incident| {
            let mut tests = attribution::share_of(fault, faults.len(), &self.culprits);
            tests.truncate(MAX_SUSPECTS);
            Attribution { incident: fault.id, tests, recorded: attribution::fit_to_store(&fault.recorded) }
        };
        faults.iter().map(attribution_of).collect()
    }

    /// Fills the lists of names from `culprits` and the tests' roles. Call it after changing either.
    pub fn list_by_role(&mut self) {
        let blamed: HashMap<&str, &TestClaim> = self.culprits.iter().map(|it| (it.name.as_str(), it)).collect();
        for test in &mut self.tests {
            if let Some(claim) = blamed.get(test.name.as_str()) {
                test.role = Some(if claim.is_exact() { TestRole::Culprit } else { TestRole::Suspect });
            } else if test.role == Some(TestRole::FirstToShow) {
                // A watched run knows more than where the error first showed, and this test was not blamed.
                test.role = Some(if self.verdict.breaks_context() { TestRole::Victim } else { TestRole::SameCause });
            }
        }
        self.victims = self.names(|test| test.role == Some(TestRole::Victim));
        self.unrelated = self.names(|test| test.role == Some(TestRole::Unrelated));
        self.undetermined = self.names(|test| test.role == Some(TestRole::Undetermined));
        self.affected = self.names(|test| test.role == Some(TestRole::SameCause));
        // Several ranks can run the same test. It is unrelated only if it is so on all of them.
        let related: HashSet<&String> = self.victims.iter().chain(&self.undetermined).chain(&self.affected).collect();
        self.unrelated.retain(|name| !related.contains(name));
        self.running = self.names(|test| test.outcome.is_none());
        self.unlisted_suspects = self.count_unlisted_suspects();
    }

    /// Each name once.
    fn names(&self, wanted: impl Fn(&RunTest) -> bool) -> Vec<String> {
        let mut seen = HashSet::new();
        let tests = self.tests.iter().filter(|test| wanted(test) && seen.insert(&test.name));
        tests.map(|test| test.name.clone()).collect()
    }

    fn count_unlisted_suspects(&self) -> usize {
        if !self.culprits.iter().any(TestClaim::comes_from_timing) {
            return 0;
        }
        let suspects = self.tests.iter().filter(|test| test.role == Some(TestRole::Suspect));
        let lanes: HashSet<&str> = suspects.map(|test| test.lane.as_str()).collect();
        let last_suspect = self.tests.iter().rposition(|test| test.role == Some(TestRole::Suspect)).unwrap_or(0);
        let may_be_guilty = |test: &&RunTest| {
            let is_listed = matches!(test.role, Some(TestRole::Suspect | TestRole::Culprit));
            let has_run = test.kind == SpanKind::Test && test.outcome != Some(Outcome::Skipped);
            has_run && !is_listed && lanes.contains(test.lane.as_str())
        };
        self.tests[..last_suspect].iter().filter(may_be_guilty).count()
    }
}
