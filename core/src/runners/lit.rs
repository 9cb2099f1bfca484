//! LLVM's lit. It shows a failed test's output only with `-v`.

use super::definition::{Definition, Timing};
use super::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use crate::marks::Outcome;
use crate::signs::Cause;

pub static DEFINITION: Definition = Definition {
    name: "lit",
    reader: Some(|| Box::<Lit>::default()),
    opens_run: |line| line.starts_with(OPENING) || split_result(line).is_some() || report_title(line).is_some(),
    has_process_per_test: true,
    timing: Timing::Late,
    ..Definition::BASIC
};

const OPENING: &str = "-- Testing: ";
const RULE: &str = "********************";
/// The lines of a report that repeat the test's own commands and checks.
const SCRIPT: [&str; 6] = ["RUN: at line", ": 'RUN", "+ ", "$ ", "# executed command", "# RUN: "];

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Outside,
    Report,
    /// The command that a `# RUN:` line announced.
    Command,
    FailureList,
}

#[derive(Default)]
struct Lit {
    part: Part,
    seen: bool,
    failed: bool,
    saw_report: bool,
}

/// The first word and the name in `FAIL: Suite :: a/b.mlir (2 of 9)`.
fn split_result(line: &str) -> Option<(&str, &str)> {
    let (start, _count) = line.strip_suffix(')')?.rsplit_once(" (")?;
    let (word, name) = start.split_once(": ")?;
    let is_result = word.bytes().all(|byte| byte.is_ascii_uppercase()) && name.contains(" :: ");
    if is_result { Some((word, name)) } else { None }
}

fn report_title(line: &str) -> Option<&str> {
    Some(line.strip_prefix(RULE)?.strip_prefix(" TEST '")?.rsplit_once("' FAILED")?.0)
}

impl Reader for Lit {
    fn may_want(&self, line: &Glance) -> bool {
        let may_be_result = line.text.ends_with(')') && line.first_word.ends_with(':');
        self.part != Part::Outside
            || may_be_result
            || matches!(line.first_word, "--" | RULE | "Failed" | "Failing" | "Testing")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if line.starts_with(OPENING) {
            events.emit(Event::SessionBegan);
            *self = Self { seen: true, ..Self::default() };
        } else if let Some(name) = report_title(line) {
            events.emit(Event::Recognised);
            events.emit(Event::Report(name.into()));
            *self = Self { part: Part::Report, seen: true, failed: true, saw_report: true };
        } else if matches!(self.part, Part::Report | Part::Command) {
            return self.report_line(line, events);
        } else if let Some((word, name)) = split_result(line) {
            self.result(word, name, events);
        } else if line.starts_with("Failed Tests (") || line.starts_with("Failing Tests (") {
            self.failed = true;
            self.end_session(events);
            self.part = Part::FailureList;
        } else if self.part == Part::FailureList && line.contains(" :: ") {
            events.emit(Event::Listed(line.trim_ascii(), Outcome::Failed));
        } else if self.seen && line.starts_with("Testing Time: ") {
            self.end_session(events);
        } else {
            self.part = Part::Outside;
            return Line::Foreign;
        }
        Line::Taken
    }
}

impl Lit {
    fn result(&mut self, word: &str, name: &str, events: &mut dyn Events) {
        let outcome = match word {
            "PASS" | "FLAKYPASS" => Outcome::Passed,
            "FAIL" | "XPASS" | "UNRESOLVED" | "TIMEOUT" => Outcome::Failed,
            _ => Outcome::Skipped,
        };
        self.seen = true;
        events.emit(Event::SessionUnderWay);
        if outcome != Outcome::Failed {
            events.emit(Event::Finished(name.into(), outcome));
            return events.emit(Event::OutputOf(Speaker::Ignored));
        }
        self.failed = true;
        events.emit(Event::Report(name.into()));
        if word == "TIMEOUT" {
            events.emit(Event::Error(Cause::named("test-timeout"), &format!("{word}: {name}")));
        }
    }

    fn report_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let is_command = self.part == Part::Command;
        self.part = if line.starts_with("# RUN: ") { Part::Command } else { Part::Report };
        if line == RULE {
            self.part = Part::Outside;
            events.emit(Event::OutputOf(Speaker::Whoever));
            return Line::Taken;
        }
        if is_command || SCRIPT.iter().any(|start| line.starts_with(start)) || line.contains("CHECK") {
            return Line::Taken;
        }
        let text = line.strip_prefix("# | ").unwrap_or(line);
        if text.contains("error") {
            events.emit(Event::Headline(text));
        }
        Line::Text(text)
    }

    fn end_session(&mut self, events: &mut dyn Events) {
        if self.failed && !self.saw_report {
            events.emit(Event::OutputHidden);
        }
        events.emit(Event::SessionEnded(Summary::failed_if(self.failed)));
    }
}
