//! googletest.

mod selection;

use super::comparison::Comparison;
use super::definition::{Definition, JunitDialect, Program};
use super::events::{Event, Events, Glance, Line, Reader, Summary};
use super::lines::extended;
use crate::launches::Frame;
use crate::marks::Outcome;
use crate::text::file_name;

pub static DEFINITION: Definition = Definition {
    name: "googletest",
    reader: Some(|| Box::<Googletest>::default()),
    opens_run: |line| tag_at_start(line).is_some_and(|(tag, _)| tag != "----------"),
    junit: Some(JunitDialect {
        wrote: |case| case.suite == "AllTests",
        full_name: |case| format!("{}.{}", case.class, case.name),
        is_source: |_| false,
    }),
    can_be_isolated: true,
    own_test: |process, _| filter_of(process).filter(|filter| names_one_test(filter)),
    describe: |process| Some(format!("{} {}", file_name(process.args.first()?), filter_of(process)?)),
    shared_set_up,
    rerun_suite: |given, _| Some(given.to_vec()),
    only: |suite, test| Some(extended(suite, &[&format!("--gtest_filter={test}")])),
    selection: Some(selection::SELECTION),
    ..Definition::BASIC
};

fn filter_of<'a>(process: &Program<'a>) -> Option<&'a str> {
    process.args.iter().rev().find_map(|arg| arg.strip_prefix("--gtest_filter="))
}

/// `SetUpTestSuite`, an environment's `SetUp` and their like are called under `RunAllTests`, but not under a test.
fn shared_set_up(stack: &[Frame]) -> Option<&str> {
    let runner =
        stack.iter().position(|frame| frame.function.starts_with("testing::internal::UnitTestImpl::RunAll"))?;
    let inner = &stack[..runner];
    let is_in_a_test = inner.iter().any(|frame| frame.function.starts_with("testing::Test::Run"))
        || inner.iter().any(|frame| frame.function.starts_with("testing::TestInfo::Run"));
    let function = inner.iter().rfind(|frame| frame.is_users)?.function.trim_end_matches("()");
    let is_a_hook = function.contains("::SetUp") || function.contains("::TearDown");
    if is_a_hook && !is_in_a_test { Some(function) } else { None }
}

fn names_one_test(filter: &str) -> bool {
    filter.contains('.') && !filter.contains(['*', '?', ':', '-'])
}

#[derive(Default)]
struct Googletest {
    /// With --gtest_brief, or in an excerpt, a failure's text comes before anything names its test.
    in_test: bool,
    failed: bool,
    /// The summary repeats the failures.
    summed_up: bool,
    message_follows: bool,
    /// Inside "Expected equality of these values".
    comparison: Option<Comparison>,
}

/// The word in `[  FAILED  ]`, and what follows it.
fn tag_at_start(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('[')?;
    let (padded, rest) = inside.split_at(inside.bytes().take(11).position(|byte| byte == b']')?);
    let word = padded.trim_ascii();
    let is_tag = match word {
        "RUN" | "OK" | "FAILED" | "SKIPPED" | "PASSED" | "DISABLED" => word.len() < padded.len(),
        "==========" | "----------" => true,
        _ => false,
    };
    if is_tag { Some((word, rest[1..].trim_ascii_start())) } else { None }
}

fn is_opening(tag: &str, rest: &str) -> bool {
    tag == "==========" && rest.starts_with("Running")
}

impl Reader for Googletest {
    fn may_want(&self, line: &Glance) -> bool {
        self.in_test || line.starts_with_one_of(b"[") || line.text.ends_with(": Failure")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if let Some((tag, rest)) = tag_at_start(line) {
            self.tagged_line(tag, rest, events);
            return Line::Taken;
        }
        if !self.in_test && !line.ends_with(": Failure") {
            return Line::Foreign;
        }
        // A test's last output can lack its newline, so a result may come in mid-line.
        for start in memchr::memchr_iter(b'[', line.as_bytes()) {
            if let Some((tag, rest)) = tag_at_start(&line[start..]) {
                events.emit(Event::Text(&line[..start]));
                self.tagged_line(tag, rest, events);
                return Line::Taken;
            }
        }
        if !self.in_test {
            self.in_test = true;
            events.emit(Event::Started("".into()));
        }
        self.output_line(line, events)
    }
}

impl Googletest {
    fn tagged_line(&mut self, tag: &str, rest: &str, events: &mut dyn Events) {
        let name = &rest[..memchr::memchr2(b' ', b',', rest.as_bytes()).unwrap_or(rest.len())];
        match tag {
            _ if is_opening(tag, rest) => {
                events.emit(Event::SessionBegan);
                *self = Self::default();
            }
            "==========" if rest.contains(" ran") => {
                events.emit(Event::SessionEnded(Summary::failed_if(self.failed)));
                self.summed_up = true;
                self.in_test = false;
            }
            "RUN" => {
                self.leave_nameless_failure(events);
                events.emit(Event::SessionUnderWay);
                events.emit(Event::Started(name.into()));
                *self = Self { in_test: true, failed: self.failed, ..Self::default() };
            }
            "FAILED" if self.summed_up => {
                if name.contains('.') {
                    events.emit(Event::Listed(name, Outcome::Failed));
                }
                events.emit(Event::SessionEnded(Summary::SomeFailed));
            }
            "FAILED" if name.contains('.') => self.finish_test(name, Outcome::Failed, events),
            "OK" => self.finish_test(name, Outcome::Passed, events),
            "SKIPPED" if !self.summed_up => self.finish_test(name, Outcome::Skipped, events),
            _ => {}
        }
    }

    fn finish_test(&mut self, name: &str, outcome: Outcome, events: &mut dyn Events) {
        events.emit(Event::Recognised);
        events.emit(Event::Finished(name.into(), outcome));
        self.in_test = false;
        self.failed |= outcome == Outcome::Failed;
    }

    /// A failure that no result has claimed was in a suite's set-up, and is no test's.
    fn leave_nameless_failure(&mut self, events: &mut dyn Events) {
        if std::mem::take(&mut self.in_test) {
            self.failed = true;
            events.emit(Event::Abandoned(""));
        }
    }

    fn output_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if line.ends_with("TestSuite().") {
            self.leave_nameless_failure(events);
            return Line::Taken;
        }
        if std::mem::replace(&mut self.message_follows, line.ends_with(": Failure")) {
            events.emit(Event::Headline(line));
        }
        if line.starts_with("Expected equality") {
            self.comparison = Some(Comparison::default());
            return Line::Taken;
        }
        if !line.starts_with(' ') {
            self.comparison = None;
        }
        let Some(comparison) = &mut self.comparison else { return Line::Text(line) };
        let Some(value) = line.trim_start().strip_prefix("Which is: ") else {
            comparison.source(line, events);
            return Line::Taken;
        };
        comparison.values(value, events);
        Line::Text(line)
    }
}
