//! A run that ended, or a test that ran out of time, while a kernel had long been unfinished.

use crate::attribution::{Clues, Hang, LaunchFinding, hang_during, hang_in};
use crate::catalog::advice;
use crate::claims::{Place, Proof};
use crate::launches::Trace;
use crate::time::seconds;
use crate::verdict::{HowItEnded, Observed, RunTest};

pub(super) struct StuckWork {
    pub observed: Observed,
    pub finding: LaunchFinding,
}

pub(super) fn find(traces: &[Trace], tests: &[RunTest], ending: &HowItEnded) -> Option<StuckWork> {
    let ran_out_of_time = *ending == HowItEnded::Stopped || tests.iter().any(has_timed_out);
    // The work of a broken context never ends either, and a program may exit without waiting for its last kernel.
    let was_cut_short = |trace: &&Trace| trace.errors.is_empty() && (trace.exited.is_none() || ran_out_of_time);
    let in_a_test = || tests.iter().filter(|test| has_timed_out(test)).find_map(|test| hang_during(test, traces));
    let hang = hang_in(traces.iter().filter(was_cut_short)).or_else(in_a_test)?;
    let mut finding = LaunchFinding::new(hang.trace, &hang.candidates, Clues::default(), tests);
    for claim in finding.blame.launch.iter_mut().chain(&mut finding.blame.launch_suspects) {
        claim.running_for_us = Some(hang.running_for);
    }
    if hang.waits_for_other_ranks {
        // This rank is only waiting, and so are its tests.
        finding.blame.rank = hang.absent.and_then(|trace| trace.rank);
        finding.tests.clear();
    }
    Some(StuckWork { observed: describe(&hang), finding: finding.with_test_proof(Proof::OwnLaunchNeverEnded) })
}

/// By the runner's limit, or by one of the test's own, such as Python's `TimeoutError` or `TimeoutExpired`.
pub(super) fn has_timed_out(test: &RunTest) -> bool {
    let by_runner = test.sign.as_ref().is_some_and(|sign| sign.cause.is("test-timeout"));
    test.went_wrong() && (by_runner || test.error.as_ref().is_some_and(|error| error.contains("Timeout")))
}

fn describe(hang: &Hang) -> Observed {
    let how_long = format!("{:.1} s", seconds(hang.running_for));
    if !hang.waits_for_other_ranks {
        let cause = format!("a kernel had not ended after {how_long}");
        return Observed { cause, advice: advice("stuck-kernel").into() };
    }
    let cause = match hang.absent {
        Some(absent @ Trace { rank: Some(rank), .. }) => {
            format!("a collective waited {how_long} for rank {rank}{}", last_launch_of(absent).unwrap_or_default())
        }
        _ => format!("a collective had not ended after {how_long}"),
    };
    Observed { cause, advice: advice("stuck-collective").into() }
}

fn last_launch_of(trace: &Trace) -> Option<String> {
    let last = trace.streams.iter().flat_map(|stream| &stream.work).max_by_key(|work| work.sequence)?;
    Some(format!(", whose last launch was at {}", Place::of(&last.call).short()?))
}
