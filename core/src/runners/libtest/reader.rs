//! The output of `cargo test`.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::arguments::target_in;
use crate::marks::Outcome;
use crate::runners::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use crate::text::{between, leading_number};

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Outside,
    Progress,
    /// Straight after "failures:", which heads both the reports and a bare list of names.
    FailureList,
    FailureReport,
    Successes,
}

#[derive(Default)]
pub struct Libtest {
    part: Part,
    /// The test whose result will follow its own output, when tests run one at a time.
    started: Option<String>,
    /// Where threads share the output, only a panic's message is known to be one test's.
    in_panic: bool,
    message_follows: bool,
    failed: bool,
}

fn outcome_of(text: &str) -> Option<Outcome> {
    match text.split([' ', ',']).next()? {
        "ok" => Some(Outcome::Passed),
        // Another thread's output can follow at once.
        word if word.starts_with("FAILED") => Some(Outcome::Failed),
        "ignored" => Some(Outcome::Skipped),
        _ => None,
    }
}

fn bare_name(name: &str) -> &str {
    name.strip_suffix(" - should panic").unwrap_or(name)
}

pub fn opens_excerpt(line: &str) -> bool {
    let is_report = line.starts_with("---- ") && line.ends_with(" stdout ----");
    opens_run(line) || is_report || (line.starts_with("test ") && line.contains(" ... "))
}

fn opens_run(line: &str) -> bool {
    line.strip_prefix("running ").and_then(leading_number::<u64>).is_some_and(|(_, rest)| rest.starts_with(" test"))
}

/// The program in cargo's `Running unittests src/lib.rs (PROGRAM)`, or in the older `Running PROGRAM`.
fn test_program(line: &str) -> Option<&str> {
    let running = line.trim_ascii_start().strip_prefix("Running ")?;
    let program = between(running, "(", ")").unwrap_or(running);
    if running.contains("target") || target_in(program).is_some() { Some(program) } else { None }
}

impl Reader for Libtest {
    fn may_want(&self, line: &Glance) -> bool {
        self.part != Part::Outside || matches!(line.first_word, "test" | "running" | "Running" | "----")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if let Some(rest) = line.strip_prefix("test ") {
            return self.test_line(rest, events);
        }
        if opens_run(line) {
            events.emit(Event::SessionBegan);
            *self = Self { part: Part::Progress, failed: self.failed, ..Self::default() };
            return Line::Taken;
        }
        if let Some(program) = test_program(line) {
            if !self.failed {
                events.emit(Event::Place(program));
            }
            return Line::Taken;
        }
        if let Some(name) = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----")) {
            if self.part != Part::Successes {
                self.part = Part::FailureReport;
                events.emit(Event::Recognised);
                events.emit(Event::Report(bare_name(name).into()));
            }
            return Line::Taken;
        }
        if self.part == Part::Outside {
            return Line::Foreign;
        }
        if matches!(line, "failures:" | "successes:") {
            self.part = if line == "failures:" { Part::FailureList } else { Part::Successes };
            events.emit(Event::OutputOf(Speaker::Ignored));
            return Line::Taken;
        }
        if self.part == Part::Successes {
            return Line::Taken;
        }
        if let Some(name) = self.quiet_failure(line) {
            self.finish_test(bare_name(name), Outcome::Failed, events);
            return Line::Taken;
        }
        if !line.contains(' ')
            && let Some(outcome) = outcome_of(line)
            && let Some(name) = self.started.take()
        {
            self.finish_test(&name, outcome, events);
            return Line::Taken;
        }
        self.output_line(line, events)
    }
}

impl Libtest {
    /// With -q, these lines are all that name a failed test.
    fn quiet_failure<'a>(&self, line: &'a str) -> Option<&'a str> {
        match line.strip_prefix("    ") {
            Some(name) if self.part == Part::FailureList && !name.starts_with(' ') => Some(name),
            _ => line.strip_suffix(" --- FAILED"),
        }
    }

    fn finish_test(&mut self, name: &str, outcome: Outcome, events: &mut dyn Events) {
        self.failed |= outcome == Outcome::Failed;
        self.in_panic = false;
        events.emit(Event::Finished(name.into(), outcome));
    }

    fn end_session(&mut self, result: &str, events: &mut dyn Events) {
        let has_failed = result.starts_with("FAILED");
        // An excerpt may leave out the results. The one test that has none is then the one that failed.
        if has_failed
            && !self.failed
            && let Some(name) = self.started.take()
        {
            self.finish_test(&name, Outcome::Failed, events);
        }
        events.emit(Event::SessionEnded(Summary::failed_if(has_failed)));
        self.part = Part::Outside;
    }

    /// `rest` is what follows "test ".
    fn test_line<'a>(&mut self, rest: &'a str, events: &mut dyn Events) -> Line<'a> {
        static DOTS: LazyLock<Finder> = LazyLock::new(|| Finder::new(" ..."));
        if let Some(result) = rest.strip_prefix("result: ") {
            self.end_session(result, events);
            return Line::Taken;
        }
        let Some(dots) = DOTS.find(rest.as_bytes()) else {
            let Some((name, _)) = rest.split_once(" has been running for over ") else { return Line::Foreign };
            events.emit(Event::OutputOf(Speaker::Test(name)));
            events.emit(Event::OutputOf(Speaker::Unknown));
            return Line::Taken;
        };
        let name = bare_name(&rest[..dots]);
        let result = rest[dots + " ...".len()..].trim_ascii_start();
        events.emit(Event::SessionUnderWay);
        self.part = Part::Progress;
        self.started = None;
        if let Some(outcome) = outcome_of(result) {
            self.finish_test(name, outcome, events);
            return Line::Taken;
        }
        events.emit(Event::Started(name.into()));
        self.started = Some(name.into());
        Line::Text(result)
    }

    fn is_shared_output(&self) -> bool {
        self.part == Part::Progress && self.started.is_none()
    }

    fn output_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if line.is_empty() || line.starts_with("note: ") || line == "stack backtrace:" {
            self.in_panic = false;
        }
        if self.is_shared_output() && !self.in_panic {
            events.emit(Event::OutputOf(Speaker::Unknown));
        }
        if std::mem::take(&mut self.message_follows) || line.starts_with("Error: ") {
            events.emit(Event::Headline(line));
        }
        if let Some((thread, rest)) =
            line.trim_ascii_start().strip_prefix("thread '").and_then(|it| it.split_once('\''))
        {
            self.thread_line(thread, rest, events);
            return Line::Text(rest);
        }
        // Cargo's own last words, after a test program has died.
        self.failed |= line.starts_with("error: test failed");
        Line::Text(line)
    }

    fn thread_line(&mut self, thread: &str, rest: &str, events: &mut dyn Events) {
        let is_test = !matches!(thread, "main" | "<unnamed>") && (self.is_shared_output() || thread.contains("::"));
        // With --nocapture a panic comes before the result, which may yet be a pass.
        if self.part == Part::Progress && is_test && rest.contains("panicked") {
            events.emit(Event::OutputOf(Speaker::Test(thread)));
            self.in_panic = true;
        }
        self.message_follows = rest.ends_with(':');
        if let Some((_, message)) = rest.split_once("panicked at '") {
            events.emit(Event::Headline(message));
        }
    }
}
