//! pytest's output, at any verbosity.

use super::reports::Reports;
use super::words::{from_node, is_node, is_summary_of_failure, outcome_of, split_node, totals, worker_of};
use crate::marks::Outcome;
use crate::runners::events::{Event, Events, Glance, Line, Problem, Reader, Speaker, TestId};
use crate::runners::lines::{banner, is_progress, problems_in};
use crate::signs::is_comparison;
use crate::text::{between, first_word};

const OPENING: &str = "test session starts";
const HARMLESS_PARTS: [&str; 6] = ["warnings summary", "PASSES", "XFAILURES", "XPASSES", "slowest", "tests coverage"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Outside,
    Progress,
    Traceback(Problem),
    Captured(Problem),
    ShortSummary,
    /// Warnings, passes, durations and the like.
    Harmless,
}

#[derive(Default)]
pub struct Pytest {
    part: Part,
    reports: Reports,
    root: String,
    /// The file that the progress marks are about.
    file: Option<String>,
    /// The test whose result will follow its own output, with `-v -s`.
    started: Option<String>,
    in_crash_stack: bool,
    /// In the lines after a failed comparison, which show the two sides.
    in_difference: bool,
}

pub fn opens_run(line: &str) -> bool {
    match line.as_bytes().first() {
        Some(b'=') => matches!(banner(line, '=', 1), Some(OPENING | "FAILURES" | "ERRORS" | "short test summary info")),
        Some(b'_') => banner(line, '_', 3).is_some_and(|title| title.to_ascii_lowercase().contains("test")),
        Some(b'F' | b'E') => is_summary_of_failure(first_word(line), line),
        _ => line.ends_with("%]") && line.contains(".py"),
    }
}

impl Reader for Pytest {
    fn may_want(&self, line: &Glance) -> bool {
        self.part != Part::Outside
            || line.starts_with_digit()
            || line.starts_with_one_of(b"=_")
            || line.text.starts_with("[gw")
            || line.text.ends_with("%]")
            || line.first_word == "no"
            || outcome_of(line.first_word).is_some()
            || starts_with_node(line.first_word)
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let title = banner(line, '=', 1);
        if let Some(summary) = totals(title.unwrap_or(line)) {
            events.emit(Event::SessionEnded(summary));
            *self = Self::default();
            return Line::Taken;
        }
        if let Some(part) = title.and_then(|title| self.part_named(title)) {
            self.begin_part(part, events);
            return Line::Taken;
        }
        if self.part != Part::Outside && banner(line, '!', 3).is_some() {
            if line.contains("KeyboardInterrupt") {
                events.emit(Event::SessionStopped);
            }
            return Line::Taken;
        }
        match self.part {
            Part::Outside => self.stray_line(line, events),
            Part::Progress => self.progress_line(line, events),
            Part::Traceback(problem) | Part::Captured(problem) => self.report_line(problem, line, events),
            Part::ShortSummary if self.in_difference && line.starts_with(' ') => Line::Taken,
            Part::ShortSummary => self.summary_line(line, events).unwrap_or(Line::Text(line)),
            Part::Harmless => Line::Taken,
        }
    }
}

impl Pytest {
    fn part_named(&self, title: &str) -> Option<Part> {
        match title {
            // A test may run pytest itself.
            OPENING if matches!(self.part, Part::Captured(_)) => None,
            OPENING => Some(Part::Progress),
            "FAILURES" => Some(Part::Traceback(Problem::Failure)),
            "ERRORS" => Some(Part::Traceback(Problem::Error)),
            "short test summary info" => Some(Part::ShortSummary),
            _ if HARMLESS_PARTS.iter().any(|name| title.starts_with(name)) => Some(Part::Harmless),
            _ => None,
        }
    }

    fn begin_part(&mut self, part: Part, events: &mut dyn Events) {
        if part == Part::Progress {
            *self = Self::default();
            events.emit(Event::SessionBegan);
        } else {
            events.emit(Event::Recognised);
        }
        events.emit(Event::OutputOf(if part == Part::Harmless { Speaker::Ignored } else { Speaker::Whoever }));
        self.part = part;
    }

    /// With `-q`, or in a part of a log, nothing announces the session.
    fn stray_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let first_word = first_word(line);
        if line.ends_with("%]") || worker_of(line).is_some() || starts_with_node(first_word) {
            events.emit(Event::SessionUnderWay);
            self.part = Part::Progress;
            return self.progress_line(line, events);
        }
        if banner(line, '_', 3).is_some_and(|title| title.to_ascii_lowercase().contains("test")) {
            events.emit(Event::Recognised);
            return self.report_line(Problem::Failure, line, events);
        }
        if is_summary_of_failure(first_word, line) {
            events.emit(Event::Recognised);
            return self.summary_line(line, events).unwrap_or(Line::Foreign);
        }
        Line::Foreign
    }

    fn result(&mut self, test: TestId, outcome: Outcome, events: &mut dyn Events) -> Line<'static> {
        events.emit(Event::Finished(test, outcome));
        if outcome == Outcome::Failed {
            self.reports.note_failed_node(test.name);
        }
        self.started = None;
        Line::Taken
    }

    fn progress_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if let Some((test, outcome)) = result_of_worker(line) {
            return self.result(test, outcome, events);
        }
        let (first, rest) = if line.starts_with('[') { ("", line) } else { split_node(line) };
        if is_node(first) {
            // An inherited test is followed by the file that defines it.
            let rest = rest.strip_prefix("<- ").and_then(|rest| rest.split_once(' ')).map_or(rest, |(_, rest)| rest);
            if let Some(outcome) = outcome_of(rest) {
                return self.result(first.into(), outcome, events);
            }
            if first.contains(".py::") {
                events.emit(Event::Started(first.into()));
                self.started = Some(first.into());
                return Line::Text(rest);
            }
        }
        if (rest.is_empty() || rest.starts_with(['[', '(']))
            && let Some(outcome) = outcome_of(line)
            && let Some(node) = self.started.take()
        {
            return self.result(node.as_str().into(), outcome, events);
        }
        if is_summary_of_failure(first, line) {
            return self.summary_line(line, events).unwrap_or(Line::Text(line));
        }
        if first.ends_with(".py") && !first.starts_with('/') {
            self.file = Some(first.into());
        }
        let marks = if first.ends_with(".py") { first_word(rest) } else { first };
        if is_progress(marks) && (line.ends_with(']') || line.ends_with(marks)) {
            problems_in(marks).for_each(|problem| self.reports.note_mark(problem, self.file.as_deref(), events));
            return Line::Taken;
        }
        if let Some(root) = line.strip_prefix("rootdir: ") {
            self.root = format!("{}/", root.split(", ").next().unwrap_or(root));
        }
        self.look_for_crash(line, events);
        Line::Text(line)
    }

    /// Without `-v`, only the stack that a crash prints says which test was running.
    fn look_for_crash(&mut self, line: &str, events: &mut dyn Events) {
        self.in_crash_stack |= line.ends_with("(most recent call first):");
        if self.in_crash_stack
            && let Some(path) = between(line, "  File \"", "\", line ")
            && let Some((_, function)) = line.rsplit_once(" in ")
            && function.starts_with("test")
            && path.contains("test")
        {
            events.emit(Event::CrashedIn(&format!("{}::{function}", path.strip_prefix(&self.root).unwrap_or(path))));
            self.in_crash_stack = false;
        }
    }

    fn report_line<'a>(&mut self, problem: Problem, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if let Some(title) = report_title(line) {
            self.part = Part::Traceback(problem);
            self.in_difference = false;
            self.reports.begin(problem, title, events);
            return Line::Taken;
        }
        if banner(line, '-', 1).is_some_and(|title| title.starts_with("Captured ")) {
            self.part = Part::Captured(problem);
            return Line::Taken;
        }
        if self.part == Part::Captured(problem) {
            return Line::Text(line);
        }
        if let Some((worker, _)) = worker_of(line) {
            events.emit(Event::RanOn { worker });
            return Line::Taken;
        }
        if let Some(message) = line.strip_prefix("E ") {
            if self.in_difference {
                return Line::Taken;
            }
            self.in_difference = is_comparison(message);
            events.emit(Event::Headline(message));
            return Line::Text(line);
        }
        self.in_difference &= line == "E";
        if is_source(line) {
            return Line::Taken;
        }
        if let Some(node) = between(line, "crashed while running '", "'") {
            self.reports.rename_last(problem, node, events);
        } else if problem == Problem::Failure
            && let Some(message) = message_after_place(line)
        {
            self.reports.note_one_line_report(message);
        }
        Line::Text(line)
    }

    fn summary_line<'a>(&mut self, mut line: &'a str, events: &mut dyn Events) -> Option<Line<'a>> {
        // pytest-subtests puts the description first.
        if line.starts_with(['(', '[']) {
            line = &line[line.find("SUBFAIL").unwrap_or(0)..];
        }
        let (word, _) = line.split_once(' ')?;
        let problem = match word {
            "FAILED" => Problem::Failure,
            "ERROR" => Problem::Error,
            _ if word.starts_with("SUBFAIL") => Problem::Failure,
            _ => {
                outcome_of(word)?;
                events.emit(Event::OutputOf(Speaker::Ignored));
                return Some(Line::Taken);
            }
        };
        let (node, message) = split_node(from_node(line)?);
        self.reports.summarise(problem, node, events);
        let message = message.trim_start_matches("- ");
        self.in_difference = is_comparison(message);
        if message.ends_with("...") && message.contains("CUDA") && !self.in_difference {
            events.emit(Event::CutShort);
        }
        events.emit(Event::Headline(message));
        Some(Line::Text(message))
    }
}

fn starts_with_node(first_word: &str) -> bool {
    first_word.len() > 8 && first_word.contains(".py::")
}

/// `[gw0] [ 33%] FAILED node`.
fn result_of_worker(line: &str) -> Option<(TestId<'_>, Outcome)> {
    let (worker, rest) = worker_of(line)?;
    let rest = rest.strip_prefix('[').and_then(|rest| rest.split_once("] ")).map_or(rest, |(_, rest)| rest);
    let outcome = outcome_of(rest)?;
    Some((TestId::on_worker(split_node(from_node(rest)?).0, worker), outcome))
}

/// Frames are parted by `_ _ _`, which is no title.
fn report_title(line: &str) -> Option<&str> {
    banner(line, '_', 1).filter(|title| !title.starts_with("_ ") && !title.starts_with("coverage"))
}

/// The message in `/src/test_a.py:12: message`.
fn message_after_place(line: &str) -> Option<&str> {
    let (place, message) = line.split_once(": ")?;
    place.rsplit_once(':')?.1.parse::<u32>().ok()?;
    Some(message)
}

/// A quoted line of the test, or the value of one of its variables.
fn is_source(line: &str) -> bool {
    line.starts_with([' ', '>']) || line.split_once(' ').is_some_and(|(_, rest)| rest.trim_start().starts_with("= "))
}
