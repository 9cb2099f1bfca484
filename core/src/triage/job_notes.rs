//! What a diagnosis says of a job's ranks and launches, and of the errors that decided nothing.

use super::report::{Diagnosis, LaunchInBrief, Quote};
use crate::jobs::{EarlierLaunch, JobAccount, JobLog, Remark};
use crate::text::counted;
use crate::verdict::{Basis, Judgement, Verdict};

pub(super) fn add(diagnosis: &mut Diagnosis, job: &JobLog, judgement: &Judgement) {
    diagnosis.job = judgement.job.clone();
    if let Some(JobAccount { rank, host, .. }) = &diagnosis.job {
        diagnosis.rank = *rank;
        // A rank need not be on the machine whose kernel log this is.
        diagnosis.host.clone_from(host);
    }
    diagnosis.earlier_launches = job.earlier.iter().map(in_brief).collect();
    let unlisted = job.earlier_count - job.earlier.len() as u64;
    if unlisted > 0 {
        diagnosis.notes.push(format!("{} before those are not listed.", counted(unlisted, "start")));
    }
    if judgement.ruling.basis != Basis::Ending || !matches!(diagnosis.verdict, Verdict::Unknown | Verdict::Interrupted)
    {
        return;
    }
    if let Some(Remark { place, text }) = &job.last.last_complaint {
        diagnosis.evidence.push(Quote::new(place.log, place.line, text));
    }
    let survived = job.last.troubles().map(|(_, trouble)| trouble).chain(&job.last.warning);
    if let Some(trouble) = survived.into_iter().find(|trouble| trouble.work_went_on) {
        diagnosis.notes.push(format!(
            "The program went on after line {}: {}.",
            trouble.place.line,
            trouble.sign.title()
        ));
    }
}

fn in_brief(launch: &EarlierLaunch) -> LaunchInBrief {
    LaunchInBrief {
        log: launch.start.log,
        line: launch.start.line,
        verdict: launch.failure.as_ref().map_or(Verdict::Unknown, |sign| Verdict::of(sign.cause)),
        cause: launch.failure.as_ref().map_or("no failure is shown".into(), |sign| sign.title()),
        rank: launch.rank,
    }
}
