//! The output of Julia's tests. Under a parallel runner a test is a file, and otherwise a test set.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::table::TableReader;
use crate::marks::Outcome;
use crate::runners::events::{Event, Events, Glance, Line, Reader, Speaker, Summary, TestId};
use crate::signs::Cause;
use crate::text::{between, leading_number};

const MAX_WORKERS: usize = 512;
const MAX_FAILED_FILES: usize = 20_000;
const NAME_BYTES: usize = 1000;
const LAST_WORDS: [&str; 4] =
    ["did not pass", "finished with errors", "errored during testing", "error during testing"];
/// Lines of a report that say nothing of what went wrong.
const PREAMBLES: [&str; 3] = ["Got exception outside", "Test threw exception", "Some tests did not pass"];

#[derive(Default)]
pub struct Julia {
    seen: bool,
    in_session: bool,
    summary_failed: bool,
    /// `Pkg.test` can print several tables, so only its own last line ends the session.
    under_pkg: bool,
    is_parallel: bool,
    failed_files: BTreeSet<String>,
    /// The parallel runner has said which file the next reports are from.
    in_file: bool,
    in_report: bool,
    in_stack: bool,
    /// Each worker's last failure, whose errors go on in its finalizers.
    failed_on: BTreeMap<u32, String>,
    after_worker_line: bool,
    table: Option<TableReader>,
}

/// `From worker 3:    text`: the worker, if there is one, and the text.
fn split_worker(line: &str) -> (Option<u32>, &str) {
    match line.trim_ascii_start().strip_prefix("From worker ").and_then(leading_number) {
        Some((worker, rest)) => (Some(worker), rest.trim_start_matches(':')),
        None => (None, line),
    }
}

/// `name (2) | 1.5 | ...`: the name, the worker and the rest.
fn split_row(line: &str) -> Option<(&str, u32, &str)> {
    let (head, rest) = line.split_once(") |").or_else(|| line.split_once(") │"))?;
    let (name, worker) = head.rsplit_once('(')?;
    Some((name.trim(), worker.parse().ok()?, rest))
}

/// The text before `Error During Test at` or `Test Failed at`.
fn before_heading(line: &str) -> Option<&str> {
    static TEST: LazyLock<Finder> = LazyLock::new(|| Finder::new("Test "));
    TEST.find_iter(line.as_bytes()).find_map(|at| match line.split_at(at) {
        (before, after) if after.starts_with("Test Failed at ") => Some(before),
        (before, after) if after.starts_with("Test at ") => before.strip_suffix("Error During "),
        _ => None,
    })
}

fn failed_set(line: &str) -> Option<&str> {
    let set = match line.strip_prefix("Worker ") {
        Some(rest) => rest.split_once(" failed running test ")?.1,
        None => line.strip_prefix("Error in testset ")?,
    };
    Some(set.trim_end_matches(':'))
}

fn is_frame(line: &str) -> bool {
    let numbered = line.strip_prefix('[').and_then(leading_number::<u32>);
    line.starts_with("@ ") || numbered.is_some_and(|(_, rest)| rest.starts_with("] ") && !rest.starts_with("] signal"))
}

impl Reader for Julia {
    fn may_want(&self, line: &Glance) -> bool {
        self.seen
            || matches!(line.first_word, "From" | "Test" | "Testing" | "Output" | "Worker" | "Error")
            || before_heading(line.text).is_some()
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let (worker, mut line) = split_worker(line);
        self.follow_worker(worker, events);
        if self.in_file {
            line = ["┌ ", "│ ", "└ ", "[ "].iter().find_map(|edge| line.strip_prefix(edge)).unwrap_or(line);
        }
        let line = line.trim_ascii_start();
        if self.table.as_mut().is_some_and(|table| table.read(line)) {
            return Line::Taken;
        }
        self.close_table(events);
        if let Some(before) = before_heading(line) {
            self.heading(before, worker, events);
            return Line::Taken;
        }
        if self.framing_line(line, events) || (self.is_parallel && self.row(line, events)) {
            self.seen = true;
            return Line::Taken;
        }
        if self.seen { self.output_line(line, events) } else { Line::Foreign }
    }

    fn finish(&mut self, events: &mut dyn Events) {
        self.close_table(events);
    }
}

impl Julia {
    fn continue_session(&mut self, events: &mut dyn Events) {
        self.in_session = true;
        events.emit(Event::SessionUnderWay);
    }

    fn end_session(&mut self, summary: Summary, events: &mut dyn Events) {
        self.in_session = false;
        self.in_report = false;
        self.summary_failed |= summary == Summary::SomeFailed;
        events.emit(Event::SessionEnded(summary));
    }

    fn report(&mut self, event: Event, events: &mut dyn Events) {
        self.in_report = true;
        events.emit(event);
    }

    fn end_report(&mut self, events: &mut dyn Events) {
        self.in_report = false;
        events.emit(Event::OutputOf(Speaker::Whoever));
    }

    fn follow_worker(&mut self, worker: Option<u32>, events: &mut dyn Events) {
        if std::mem::replace(&mut self.after_worker_line, worker.is_some()) || worker.is_some() {
            self.end_report(events);
        }
        let Some(worker) = worker else { return };
        self.seen = true;
        if let Some(name) = self.failed_on.get(&worker) {
            self.in_report = true;
            events.emit(Event::Report(TestId::on_worker(name, worker)));
        } else if self.is_parallel {
            self.report(Event::Started(TestId::on_worker("", worker)), events);
        }
    }

    fn close_table(&mut self, events: &mut dyn Events) {
        let Some(reader) = self.table.take() else { return };
        let Some((table, summary)) = reader.finish() else { return self.continue_session(events) };
        if table.errors > 0 && !self.is_parallel {
            events.emit(Event::NamesCannotSelect);
            events.emit(Event::Table(&table));
        }
        self.end_session(summary, events);
        if self.under_pkg && summary == Summary::AllPassed {
            self.continue_session(events);
        }
    }

    /// Returns whether the line is one that begins or ends a run or one of its parts.
    fn framing_line(&mut self, line: &str, events: &mut dyn Events) -> bool {
        if line.starts_with("Test Summary:") {
            self.table = Some(TableReader::new(line));
            self.in_file = false;
            self.end_report(events);
        } else if line.starts_with("Testing Running tests") {
            self.under_pkg = true;
            self.in_session = true;
            events.emit(Event::SessionBegan);
        } else if line.starts_with("Testing ") && line.ends_with(" tests passed") {
            self.end_session(Summary::AllPassed, events);
        } else if line.starts_with("Test ") && line.contains("(Worker) ") {
            self.is_parallel = true;
            self.continue_session(events);
        } else if line.starts_with("Output generated during execution of '") {
            self.in_file = true;
            match between(line, "'", "':") {
                Some(file) if self.failed_files.contains(file) => self.report(Event::Report(file.into()), events),
                _ => self.report(Event::OutputOf(Speaker::Ignored), events),
            }
        } else if let Some(set) = failed_set(line) {
            self.begin_reports_of(set, events);
        } else {
            return false;
        }
        true
    }

    fn begin_reports_of(&mut self, set: &str, events: &mut dyn Events) {
        events.emit(Event::Recognised);
        // Newer versions give the path of nested sets, which starts with the file.
        let mut paths = std::iter::once(set).chain(set.rmatch_indices('/').map(|(at, _)| &set[..at]));
        match paths.find(|path| self.failed_files.contains(*path)) {
            None if !self.failed_files.is_empty() => self.end_report(events),
            file => self.report(Event::Report(file.unwrap_or(set).into()), events),
        }
        if !self.is_parallel {
            events.emit(Event::NamesCannotSelect);
        }
        self.in_file = true;
        self.in_stack = false;
    }

    /// Returns whether the line is a row of the parallel runner's progress.
    fn row(&mut self, line: &str, events: &mut dyn Events) -> bool {
        let Some((file, worker, rest)) = split_row(line) else { return false };
        let test = TestId::on_worker(file, worker);
        self.failed_on.remove(&worker);
        if rest.contains("started at") {
            events.emit(Event::Started(test));
        } else if rest.contains("failed at") || rest.contains("crashed at") {
            events.emit(Event::Report(test));
            if rest.contains("crashed at") {
                events.emit(Event::Error(Cause::Crash, line));
            }
            self.remember(test);
        } else {
            events.emit(Event::Finished(test, Outcome::Passed));
        }
        self.end_report(events);
        true
    }

    fn remember(&mut self, failed: TestId) {
        if failed.name.len() > NAME_BYTES {
            return;
        }
        if self.is_parallel && self.failed_files.len() < MAX_FAILED_FILES {
            self.failed_files.insert(failed.name.into());
        }
        if let Some(worker) = failed.worker
            && self.failed_on.len() < MAX_WORKERS
        {
            self.failed_on.insert(worker, failed.name.into());
        }
    }

    fn heading(&mut self, before: &str, worker: Option<u32>, events: &mut dyn Events) {
        let mut set = before.trim_end_matches([':', ' ']);
        // A finalizer's message has no newline, so the heading can be glued to it.
        if let Some((_, after_message)) = set.rsplit_once(')')
            && Cause::find(set).is_some()
        {
            self.end_report(events);
            events.emit(Event::Text(set));
            set = after_message;
        }
        self.seen = true;
        self.in_stack = false;
        if self.failed_files.contains(set) {
            return self.report(Event::Report(set.into()), events);
        }
        let is_within_test =
            if self.is_parallel { self.in_file || worker.is_some() } else { self.in_file && set.is_empty() };
        if is_within_test {
            return;
        }
        if !self.summary_failed {
            self.continue_session(events);
        }
        let test = TestId { name: if set.is_empty() { "(no test set)" } else { set }, worker };
        events.emit(Event::NamesCannotSelect);
        self.report(Event::AnotherReport(test), events);
        if worker.is_some() {
            self.remember(test);
        }
    }

    fn output_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if line.starts_with("ERROR: ") && LAST_WORDS.iter().any(|words| line.contains(words)) {
            self.end_session(Summary::SomeFailed, events);
            return Line::Text(line);
        }
        if line == "Stacktrace:" || is_frame(line) {
            self.in_stack = true;
            return Line::Taken;
        }
        // A report ends with its stack, unless another exception caused this one.
        let follows_stack = !line.is_empty() && std::mem::take(&mut self.in_stack);
        if follows_stack && !line.starts_with("caused by") && !self.in_file && !self.after_worker_line {
            self.end_report(events);
        }
        if !self.after_worker_line && !PREAMBLES.iter().any(|text| line.starts_with(text)) {
            events.emit(Event::Headline(line));
        }
        if self.in_session || self.in_report { Line::Text(line) } else { Line::Foreign }
    }
}
