//! cargo-nextest.

use super::definition::{Definition, JunitDialect, Program};
use super::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use super::libtest;
use super::lines::{runs_program, words};
use crate::marks::Outcome;
use crate::signals::CRASH_SIGNALS;
use crate::signs::Cause;

const SUITE: &[&str] = &["cargo", "nextest", "run"];
const NAME_VARIABLE: &str = "NEXTEST_TEST_NAME";

pub static DEFINITION: Definition = Definition {
    name: "nextest",
    reader: Some(|| Box::<Nextest>::default()),
    junit: Some(JunitDialect {
        wrote: |case| case.suite == "nextest-run",
        full_name: |case| case.name.into(),
        is_source: |_| false,
    }),
    has_process_per_test: true,
    can_be_isolated: true,
    own_test,
    starting_test: |process| process.var(NAME_VARIABLE),
    suite: SUITE,
    rerun_suite: |given, _| Some(if runs_program(given, "cargo") { given.to_vec() } else { words(SUITE) }),
    only: libtest::only,
    ..Definition::BASIC
};

/// The test's own process is the outermost one with the variable, unless it has been orphaned.
fn own_test<'a>(process: &Program<'a>, parent: Option<&Program>) -> Option<&'a str> {
    let name = process.var(NAME_VARIABLE)?;
    let started_it = |parent: &Program| {
        let lacks_variable = !parent.env.is_empty() && parent.var(NAME_VARIABLE).is_none();
        parent.name.contains("nextest") || (lacks_variable && !parent.adopts_orphans)
    };
    if libtest::exact_filter(process) == Some(name) || parent.is_some_and(started_it) { Some(name) } else { None }
}

#[derive(Default)]
struct Nextest {
    /// While it runs, all other text is the output of its tests.
    in_session: bool,
    /// The summary repeats the failures.
    summed_up: bool,
    after_test: bool,
    message_follows: bool,
}

/// `FAIL [   0.366s] (2/3) binary test`: the status, and what follows the time.
fn split_status(line: &str) -> Option<(&str, &str)> {
    // The status is right-aligned in twelve columns, unless pasting has lost the spaces.
    if !line.starts_with(|c: char| c.is_ascii_uppercase()) {
        return None;
    }
    let open = bracket_of_status(line)?;
    let (time, rest) = line[open + 1..].split_once("] ")?;
    let is_time = time.len() >= 6 && time.bytes().all(|byte| b" >.0123456789s".contains(&byte));
    if is_time { Some((line[..open].trim_end().rsplit(' ').next()?, rest)) } else { None }
}

fn bracket_of_status(line: &str) -> Option<usize> {
    memchr::memchr(b'[', &line.as_bytes()[..line.len().min(16)])
}

fn test_name(rest: &str) -> &str {
    let rest = rest.strip_prefix('(').and_then(|rest| rest.split_once(") ")).map_or(rest, |(_count, rest)| rest);
    rest.trim().split_once(' ').map_or(rest, |(_binary, name)| name.trim_ascii_start())
}

/// After a retry, a signal's name comes without its "SIG".
fn is_crash(status: &str) -> bool {
    status == "ABORT" || CRASH_SIGNALS.iter().any(|(_, name)| status == *name || status == &name["SIG".len()..])
}

fn is_failure(status: &str) -> bool {
    is_crash(status)
        || status.starts_with("SIG")
        || matches!(status, "FAIL" | "TIMEOUT" | "TMT" | "XFAIL" | "LEAK-FAIL")
}

impl Reader for Nextest {
    fn may_want(&self, line: &Glance) -> bool {
        let may_be_status =
            || line.text.starts_with(|c: char| c.is_ascii_uppercase()) && bracket_of_status(line.text).is_some();
        self.in_session || self.summed_up || line.first_word == "Starting" || may_be_status()
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let text = line.trim_ascii_start();
        if text.starts_with("Starting ") && text.contains(" across ") && text.contains(" binar") {
            events.emit(Event::SessionBegan);
            *self = Self { in_session: true, ..Self::default() };
            return Line::Taken;
        }
        if let Some((status, rest)) = split_status(text)
            && self.status(status, rest, events)
        {
            return Line::Taken;
        }
        if self.summed_up && self.ends_summary(line) {
            *self = Self::default();
            events.emit(Event::OutputOf(Speaker::Whoever));
        }
        if !self.in_session {
            return Line::Foreign;
        }
        if std::mem::replace(&mut self.message_follows, text.starts_with("thread '")) || text.starts_with("Error: ") {
            events.emit(Event::Headline(text));
        }
        if text.starts_with("test ") || text.starts_with("--- STD") { Line::Taken } else { Line::Text(text) }
    }
}

impl Nextest {
    fn ends_summary(&self, line: &str) -> bool {
        let is_at_margin = !line.is_empty() && !line.starts_with([' ', '-', '─']);
        is_at_margin && (!self.after_test || line.starts_with("error: "))
    }

    /// Returns whether the status is one of nextest's.
    fn status(&mut self, status: &str, rest: &str, events: &mut dyn Events) -> bool {
        let name = test_name(rest);
        match status {
            "Summary" => {
                let failed = rest.contains(" failed") || rest.contains(" timed out");
                events.emit(Event::SessionEnded(Summary::failed_if(failed)));
                self.summed_up = true;
            }
            "PASS" | "LEAK" => {
                events.emit(Event::Finished(name.into(), Outcome::Passed));
                events.emit(Event::OutputOf(Speaker::Ignored));
            }
            "SKIP" | "FLAKY" => events.emit(Event::OutputOf(Speaker::Ignored)),
            "START" | "SLOW" => events.emit(Event::Started(name.into())),
            _ if is_failure(status) => events.emit(Event::Report(name.into())),
            _ => return false,
        }
        if matches!(status, "SIGINT" | "SIGTERM") {
            events.emit(Event::SessionStopped);
        }
        if is_crash(status) {
            events.emit(Event::Error(Cause::Crash, &format!("{status} {name}")));
        }
        if !self.summed_up {
            events.emit(Event::SessionUnderWay);
        }
        self.in_session = true;
        self.after_test = status != "Summary";
        true
    }
}
