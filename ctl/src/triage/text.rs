//! A diagnosis in one screen.

use std::path::PathBuf;

use gpuwatch_core::logs::{Findings, LoggedIncident};
use gpuwatch_core::text::{clipped, counted};
use gpuwatch_core::triage::{Diagnosis, Failure, LaunchInBrief, Quote};
use gpuwatch_core::verdict::Verdict;

use crate::job_text;
use crate::output::{Screen, first_few, verdict_style};

const LISTED: usize = 5;
const UNCLEAR_LISTED: usize = 3;
/// With more files than this, they are the ranks of one job, and only the job's verdict is of use.
const FILES_LISTED: usize = 10;
const ERROR_BYTES: usize = 100;

pub fn screen(diagnosis: &Diagnosis, logs: &[Findings], files: &[PathBuf]) -> Screen {
    let mut screen = Screen::default();
    screen.line(verdict_style(diagnosis.verdict), &format!("{}: {}", diagnosis.verdict, diagnosis.cause));
    if let Some(job) = &diagnosis.job {
        job_text::add(&mut screen, job);
    }
    first_tests(&mut screen, diagnosis);
    other_tests(&mut screen, diagnosis);
    incidents(&mut screen, diagnosis);
    screen.list("evidence", diagnosis.evidence.iter().map(quote));
    screen.list("earlier", diagnosis.earlier_launches.iter().map(|launch| earlier_launch(launch, files)));
    screen.list("note", &diagnosis.notes);
    if (2..=FILES_LISTED).contains(&logs.len()) {
        let alone = |(file, log): (&PathBuf, &Findings)| {
            let Diagnosis { verdict, cause, .. } = Diagnosis::of(&[log]);
            format!("{}: {verdict}, {}", file.display(), clipped(&cause, ERROR_BYTES))
        };
        screen.list("each file", files.iter().zip(logs).map(alone));
    }
    screen.list("next", [&diagnosis.advice].into_iter().filter(|advice| !advice.is_empty()).chain(&diagnosis.commands));
    screen
}

fn first_tests(screen: &mut Screen, diagnosis: &Diagnosis) {
    if let Some(test) = &diagnosis.first_test
        && diagnosis.verdict != Verdict::NotGpu
    {
        let worker = diagnosis.worker.map(|worker| format!(" on worker {worker}")).unwrap_or_default();
        let doubt = if diagnosis.first_test_is_inferred { " (inferred)" } else { "" };
        screen.field("first seen", format!("in {test}{worker}{doubt}"));
    }
    let elsewhere = diagnosis.first_elsewhere.iter().map(|test| format!("in {}, in another process", test.name));
    screen.list("also first", first_few(elsewhere, LISTED));
}

fn other_tests(screen: &mut Screen, diagnosis: &Diagnosis) {
    let Diagnosis { victims, same_cause, undetermined, unrelated, .. } = diagnosis;
    if !victims.is_empty() {
        screen
            .field("victims", format!("{} on the broken context (inferred)", counted(victims.len(), "later failure")));
    }
    if !same_cause.is_empty() {
        let all = same_cause.len() + usize::from(diagnosis.first_test.is_some());
        let more = counted(same_cause.len(), "more failure");
        screen.field("same cause", format!("{more}: one cause is behind all {all}"));
    }
    let names_a_cause = diagnosis.verdict.names_a_cause();
    if !undetermined.is_empty() {
        let doubt = if names_a_cause {
            "with no GPU error of their own, which may follow from it"
        } else {
            "whose error the log does not show"
        };
        screen.field("unclear", format!("{} {doubt}:", counted(undetermined.len(), "failure")));
        screen.list("", first_few(undetermined.iter().map(|test| test.name.clone()), UNCLEAR_LISTED));
    }
    screen
        .list(if names_a_cause { "unrelated" } else { "failed" }, first_few(unrelated.iter().map(with_error), LISTED));
}

fn incidents(screen: &mut Screen, diagnosis: &Diagnosis) {
    let mut incidents: Vec<&LoggedIncident> = diagnosis.incidents.iter().collect();
    incidents.sort_by_key(|incident| std::cmp::Reverse(incident.whole.severity.rank()));
    screen.list("incidents", incidents.into_iter().take(LISTED).map(incident));
    let unlisted = diagnosis.incident_count.saturating_sub(LISTED as u64);
    if unlisted > 0 {
        screen.field("", format!("and {unlisted} more"));
    }
}

fn quote(Quote { file, line, text, .. }: &Quote) -> String {
    let file = file.as_ref().map(|file| format!("{file}, ")).unwrap_or_default();
    format!("{file}line {line}: {text}")
}

fn earlier_launch(launch: &LaunchInBrief, files: &[PathBuf]) -> String {
    let file = if files.len() > 1 { format!("{}, ", files[launch.log].display()) } else { String::new() };
    let rank = launch.rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    let cause = clipped(&launch.cause, ERROR_BYTES);
    format!("the launch from {file}line {}: {}{rank}, {cause}", launch.line, launch.verdict)
}

fn with_error(failure: &Failure) -> String {
    failure
        .error
        .as_ref()
        .map_or(failure.name.clone(), |error| format!("{}: {}", failure.name, clipped(error, ERROR_BYTES)))
}

fn incident(incident: &LoggedIncident) -> String {
    let process =
        incident.process.as_ref().map(|process| format!("; {} {}", process.role, process.label())).unwrap_or_default();
    let time = incident.time.as_ref().map(|time| format!(", {time}")).unwrap_or_default();
    let host = incident.host.as_ref().map(|host| format!(", on {host}")).unwrap_or_default();
    format!(
        "line {}{time}{host}: {} ({}){process}",
        incident.line,
        incident.whole.headline(),
        counted(incident.count, "line")
    )
}
