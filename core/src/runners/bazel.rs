//! `bazel test`, whose tests are targets. It shows their output only with `--test_output`.

use super::definition::{Definition, Timing};
use super::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use super::lines::{inner_test_event, is_rule, words};
use crate::marks::Outcome;
use crate::signs::Cause;
use crate::text::first_word;

pub static DEFINITION: Definition = Definition {
    name: "bazel",
    reader: Some(|| Box::<Bazel>::default()),
    opens_run: |line| announced_failure(line).is_some() || line.starts_with(OUTPUT) || split_result(line).is_some(),
    has_process_per_test: true,
    timing: Timing::Late,
    suite: &["bazel", "test", "//..."],
    only: |_, test| Some(words(&["bazel", "test", "--test_output=errors", test])),
    // The tests are children of Bazel's server, not of the command.
    under: |tool, command| [command, &[format!("--run_under={}", tool.join(" "))]].concat(),
    ..Definition::BASIC
};

const OUTPUT: &str = "==================== Test output for ";
const END_OF_OUTPUT: usize = 80;

#[derive(Default)]
struct Bazel {
    in_output: bool,
    saw_output: bool,
    failed: bool,
}

fn is_target(word: &str) -> bool {
    (word.starts_with("//") || (word.starts_with('@') && word.contains("//"))) && word.contains(':')
}

/// The first word and the target in `FAIL: //a:b (see /path/test.log)`.
fn announced_failure(line: &str) -> Option<(&str, &str)> {
    let word = ["FAIL", "TIMEOUT"].into_iter().find(|word| line.starts_with(word))?;
    let target = first_word(line[word.len()..].strip_prefix(": ")?);
    if is_target(target) { Some((word, target)) } else { None }
}

/// The status and the target in the summary's `//a:b    FAILED in 2.1s`.
fn split_result(line: &str) -> Option<(&str, &str)> {
    if !line.starts_with(['/', '@']) {
        return None;
    }
    let target = first_word(line);
    let status = first_word(line[target.len()..].trim_ascii_start().trim_start_matches("(cached) "));
    let status = status.trim_end_matches(',');
    let is_status = matches!(status, "PASSED" | "FLAKY" | "FAILED" | "TIMEOUT" | "SKIPPED" | "NO");
    if is_status && is_target(target) { Some((status, target)) } else { None }
}

impl Reader for Bazel {
    fn may_want(&self, line: &Glance) -> bool {
        self.in_output
            || line.starts_with_one_of(b"=/@")
            || matches!(line.first_word, "FAIL:" | "TIMEOUT:" | "Executed")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if let Some(rest) = line.strip_prefix(OUTPUT) {
            events.emit(Event::SessionUnderWay);
            events.emit(Event::OutputOf(Speaker::Test(first_word(rest).trim_end_matches(':'))));
            self.in_output = true;
            self.saw_output = true;
        } else if let Some((status, target)) = announced_failure(line).or_else(|| split_result(line)) {
            self.in_output = false;
            self.result(status, target, events);
        } else if line.starts_with("Executed ") && line.contains(" out of ") && line.contains(" test") {
            if self.failed && !self.saw_output {
                events.emit(Event::OutputHidden);
            }
            events.emit(Event::SessionEnded(Summary::failed_if(line.contains(" fail"))));
            *self = Self::default();
        } else if !self.in_output {
            return Line::Foreign;
        } else if is_rule(line, b'=', END_OF_OUTPUT) {
            self.in_output = false;
            events.emit(Event::OutputOf(Speaker::Unknown));
        } else if let Some(event) = inner_test_event(line) {
            events.emit(event);
        } else if !line.starts_with("[  FAILED  ]") {
            return Line::Text(line);
        }
        Line::Taken
    }
}

impl Bazel {
    fn result(&mut self, status: &str, target: &str, events: &mut dyn Events) {
        events.emit(Event::SessionUnderWay);
        match status {
            "PASSED" | "FLAKY" => events.emit(Event::Finished(target.into(), Outcome::Passed)),
            "SKIPPED" | "NO" => events.emit(Event::Finished(target.into(), Outcome::Skipped)),
            _ => {
                self.failed = true;
                events.emit(Event::Report(target.into()));
                if status == "TIMEOUT" {
                    events.emit(Event::Error(Cause::named("test-timeout"), &format!("{status}: {target}")));
                }
            }
        }
        events.emit(Event::OutputOf(Speaker::Unknown));
    }
}
