//! CTest's console output, and its Testing/Temporary/LastTest.log.

use std::collections::BTreeMap;

use crate::marks::Outcome;
use crate::runners::comparison::Comparison;
use crate::runners::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use crate::runners::lines::inner_test_event;
use crate::signs::Cause;
use crate::text::{clipped, leading_number};

const MAX_RUNNING: usize = 512;
const NAME_BYTES: usize = 1000;
const CRASHES: [&str; 5] = ["SegFault", "aborted", "Illegal", "Bus error", "Numerical"];

#[derive(Default)]
pub struct Ctest {
    /// While it runs, all other text is the output of its tests.
    in_session: bool,
    in_failure_list: bool,
    saw_summary: bool,
    failed: bool,
    after_failure: bool,
    /// There is none without `--output-on-failure` or `-V`.
    saw_output: bool,
    /// With `-V`, each line of output starts with its test's number.
    running: BTreeMap<u32, String>,
    comparison: Comparison,
    /// In LastTest.log, the test whose output and result follow.
    logged: Option<String>,
}

pub fn project_folder(line: &str) -> Option<&str> {
    line.strip_prefix("Test project ")
}

/// What follows `2/4`.
fn after_count(line: &str) -> Option<&str> {
    let (_, rest) = leading_number::<u32>(line)?;
    Some(leading_number::<u32>(rest.strip_prefix('/')?)?.1)
}

/// `2/4 Test #2: name .......***Failed  2.74 sec`: the number, the name and the result.
fn split_result(line: &str) -> Option<(u32, &str, &str)> {
    let line = line.trim_ascii_start();
    let rest = after_count(line).unwrap_or(line).trim_ascii_start().strip_prefix("Test ")?;
    let (number, rest) = leading_number(rest.trim_ascii_start().strip_prefix('#')?)?;
    let (name, result) = rest.strip_prefix(": ")?.split_once(" .")?;
    Some((number, name, result.trim_start_matches(['.', ' '])))
}

/// `    Start 2: name`: the number and the name.
fn split_start(line: &str) -> Option<(u32, &str)> {
    let (number, rest) = leading_number(line.trim_ascii_start().strip_prefix("Start ")?.trim_ascii_start())?;
    Some((number, rest.strip_prefix(": ")?))
}

/// The name in `  2 - name (Failed)`.
fn listed_failure(line: &str) -> Option<&str> {
    let (_, rest) = leading_number::<u32>(line.trim_ascii_start())?;
    Some(rest.strip_prefix(" - ")?.rsplit_once(" (")?.0)
}

impl Reader for Ctest {
    fn may_want(&self, line: &Glance) -> bool {
        self.in_session
            || self.in_failure_list
            || line.starts_with_digit()
            || matches!(line.first_word, "Test" | "Start" | "The")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if self.console_line(line, events) || self.last_test_line(line, events) {
            return Line::Taken;
        }
        self.in_failure_list = false;
        if self.in_session { self.output_line(line, events) } else { Line::Foreign }
    }
}

impl Ctest {
    /// Returns whether the line is one that ctest itself prints.
    fn console_line(&mut self, line: &str, events: &mut dyn Events) -> bool {
        if let Some(folder) = project_folder(line) {
            events.emit(Event::SessionBegan);
            events.emit(Event::Place(folder));
            self.in_session = true;
        } else if let Some((number, name)) = split_start(line)
            && (self.in_session || line.starts_with(' '))
        {
            self.start(number, name, events);
        } else if let Some((number, name, result)) = split_result(line) {
            self.running.remove(&number);
            self.result(name, result, events);
        } else if line.starts_with(|c: char| c.is_ascii_digit()) && line.contains("% tests passed") {
            self.failed = line.contains(" failed") && !line.contains(", 0 tests failed");
            if self.failed && !self.saw_output {
                events.emit(Event::OutputHidden);
            }
            self.end_session(events);
        } else if line == "The following tests FAILED:" {
            self.in_failure_list = true;
            if !self.saw_summary && !self.saw_output {
                events.emit(Event::OutputHidden);
            }
        } else if self.in_failure_list
            && let Some(name) = listed_failure(line)
        {
            events.emit(Event::Recognised);
            events.emit(Event::Finished(name.into(), Outcome::Failed));
        } else {
            return false;
        }
        true
    }

    /// Returns whether the line is one of those that frame each test in LastTest.log.
    fn last_test_line(&mut self, line: &str, events: &mut dyn Events) -> bool {
        if let Some(name) = after_count(line).and_then(|rest| rest.strip_prefix(" Test: ")) {
            events.emit(Event::SessionUnderWay);
            events.emit(Event::Started(name.into()));
            self.in_session = true;
            self.logged = Some(name.into());
        } else if matches!(line, "Test Passed." | "Test Failed.")
            && let Some(name) = self.logged.take()
        {
            self.result(&name, line.trim_start_matches("Test "), events);
        } else if self.in_session && line.starts_with("End testing: ") {
            self.end_session(events);
        } else {
            return false;
        }
        true
    }

    fn end_session(&mut self, events: &mut dyn Events) {
        events.emit(Event::SessionEnded(Summary::failed_if(self.failed)));
        *self = Self { saw_summary: true, ..Self::default() };
    }

    fn start(&mut self, number: u32, name: &str, events: &mut dyn Events) {
        events.emit(Event::SessionUnderWay);
        events.emit(Event::Started(name.into()));
        events.emit(Event::OutputOf(Speaker::Ignored));
        if self.running.len() < MAX_RUNNING {
            self.running.insert(number, clipped(name, NAME_BYTES));
        }
        self.in_session = true;
        self.after_failure = false;
    }

    fn result(&mut self, name: &str, result: &str, events: &mut dyn Events) {
        let outcome = match result.trim_start_matches('*') {
            text if text.starts_with("Passed") => Outcome::Passed,
            text if text.starts_with("Skipped") || text.contains("(Disabled)") => Outcome::Skipped,
            _ => Outcome::Failed,
        };
        events.emit(Event::SessionUnderWay);
        self.in_session = true;
        self.after_failure = outcome == Outcome::Failed;
        if outcome != Outcome::Failed {
            events.emit(Event::Finished(name.into(), outcome));
            events.emit(Event::OutputOf(Speaker::Ignored));
            return;
        }
        self.failed = true;
        events.emit(Event::Report(name.into()));
        if CRASHES.iter().any(|word| result.contains(word)) {
            events.emit(Event::Error(Cause::Crash, &format!("{name}: {result}")));
        } else if result.contains("Timeout") {
            events.emit(Event::Error(Cause::named("test-timeout"), &format!("{name}: {result}")));
        }
    }

    /// The test and the text in `2: text`.
    fn split_numbered<'a>(&self, line: &'a str) -> Option<(&str, &'a str)> {
        let (number, rest) = leading_number::<u32>(line)?;
        let text = rest.strip_prefix(':')?;
        Some((self.running.get(&number)?, text.strip_prefix(' ').unwrap_or(text)))
    }

    fn output_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let mut text = line;
        if let Some((name, rest)) = self.split_numbered(line) {
            events.emit(Event::Started(name.into()));
            text = rest;
            self.saw_output = true;
        }
        self.saw_output |= self.after_failure && !text.is_empty();
        if let Some(event) = inner_test_event(text) {
            events.emit(event);
            self.comparison = Comparison::default();
            return Line::Taken;
        }
        if text.starts_with("[  FAILED  ]") {
            return Line::Taken;
        }
        if let Some(value) = text.trim_ascii_start().strip_prefix("Which is: ") {
            self.comparison.values(value, events);
        } else if text.starts_with("  ") && !text.trim().contains(' ') {
            // A bare name on an indented line is the source of one side of a comparison.
            self.comparison.source(text, events);
            return Line::Taken;
        }
        Line::Text(text)
    }
}
