//! `go test`. Each package is a process, and so a session.

use super::definition::Definition;
use super::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use super::lines::{exact_pattern, extended};
use crate::marks::Outcome;
use crate::text::first_word;

pub static DEFINITION: Definition = Definition {
    name: "go",
    reader: Some(|| Box::<Go>::default()),
    opens_run: |line| line.starts_with("=== RUN ") || split_result(line).is_some(),
    names_passing_tests: false,
    suite: &["go", "test", "./..."],
    only,
    ..Definition::BASIC
};

/// Each level of a subtest's name is a pattern of its own.
fn only(suite: &[String], test: &str) -> Option<Vec<String>> {
    let levels: Vec<String> = test.split('/').map(exact_pattern).collect();
    Some(extended(suite, &["-run", &levels.join("/")]))
}

#[derive(Default)]
struct Go {
    in_session: bool,
    /// The last test to have started, until it has a result.
    running: Option<String>,
    last_failed: String,
}

/// `--- FAIL: TestName (0.02s)`.
fn split_result(line: &str) -> Option<(Outcome, &str)> {
    let (word, rest) = line.strip_prefix("--- ")?.split_once(": ")?;
    let outcome = match word {
        "PASS" => Outcome::Passed,
        "FAIL" => Outcome::Failed,
        "SKIP" => Outcome::Skipped,
        _ => return None,
    };
    Some((outcome, first_word(rest)))
}

/// `ok  package 0.4s`, or the same with FAIL. A paste may have lost the tabs.
fn summary_of_package(line: &str) -> Option<Summary> {
    let (summary, rest) = match line.strip_prefix("ok") {
        Some(rest) => (Summary::AllPassed, rest),
        None => (Summary::SomeFailed, line.strip_prefix("FAIL")?),
    };
    let took = rest.strip_prefix([' ', '\t'])?.split_ascii_whitespace().nth(1)?;
    let is_duration = took.strip_suffix('s').is_some_and(|seconds| seconds.parse::<f64>().is_ok());
    if is_duration || took == "(cached)" || took == "[build" { Some(summary) } else { None }
}

impl Reader for Go {
    fn may_want(&self, line: &Glance) -> bool {
        self.in_session
            || matches!(line.first_word, "===" | "---")
            || line.text.starts_with("ok")
            || line.text.starts_with("FAIL")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if let Some(name) = line.strip_prefix("=== RUN ").map(str::trim_ascii) {
            self.enter_session(events);
            events.emit(Event::Started(name.into()));
            self.running = Some(name.into());
        } else if let Some((outcome, name)) = split_result(line.trim_ascii_start()) {
            self.enter_session(events);
            self.result(name, outcome, events);
        } else if let Some(summary) = summary_of_package(line) {
            self.end_session(summary, events);
        } else if !self.in_session {
            return Line::Foreign;
        } else if let Some(name) = line.strip_prefix("=== CONT ").or_else(|| line.strip_prefix("=== NAME ")) {
            events.emit(Event::OutputOf(Speaker::Test(name.trim_ascii())));
        } else if line.ends_with("signal: interrupt") {
            self.running = None;
            events.emit(Event::SessionStopped);
        } else if line == "PASS" {
            self.end_session(Summary::AllPassed, events);
        } else if line != "FAIL" && !line.starts_with("=== ") {
            events.emit(Event::Headline(line));
            return Line::Text(line);
        }
        Line::Taken
    }
}

impl Go {
    fn enter_session(&mut self, events: &mut dyn Events) {
        if !std::mem::replace(&mut self.in_session, true) {
            events.emit(Event::SessionBegan);
        }
    }

    fn result(&mut self, name: &str, outcome: Outcome, events: &mut dyn Events) {
        self.running.take_if(|running| running == name);
        if outcome != Outcome::Failed {
            return events.emit(Event::Finished(name.into(), outcome));
        }
        // A test fails with its subtest, which is the one to name.
        if name.strip_prefix(&self.last_failed).is_some_and(|rest| rest.starts_with('/')) {
            events.emit(Event::Renamed { from: &self.last_failed, to: name });
        }
        events.emit(Event::Report(name.into()));
        self.last_failed = name.into();
    }

    fn end_session(&mut self, summary: Summary, events: &mut dyn Events) {
        // A crash or a timeout leaves its test with no result.
        if let Some(name) = self.running.take()
            && summary == Summary::SomeFailed
        {
            events.emit(Event::Finished(name.as_str().into(), Outcome::Failed));
        }
        events.emit(Event::SessionEnded(summary));
        *self = Self::default();
    }
}
