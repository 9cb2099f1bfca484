//! Python's unittest, and the runners built on it: absltest and xmlrunner.

use super::definition::Definition;
use super::events::{Event, Events, Glance, Line, Problem, Reader, Speaker, Summary};
use super::lines::{extended, is_progress, is_rule, problems_in};
use crate::marks::Outcome;
use crate::signs::is_comparison;
use crate::text::{between, first_word};

pub static DEFINITION: Definition = Definition {
    name: "unittest",
    reader: Some(|| Box::<Unittest>::default()),
    opens_run,
    shows_every_error: true,
    can_be_isolated: true,
    describe: |process| process.runner_and_targets(&["unittest"]),
    suite: &["python", "-m", "unittest"],
    only,
    // absltest puts the parameters after the name.
    as_argument: first_word,
    ..Definition::BASIC
};

const RULE: usize = 70;

fn opens_run(line: &str) -> bool {
    // xmlrunner indents its lines of progress by itself, and ends them with a duration.
    let is_progress = || line.starts_with("test") && !line.ends_with("s)") && line.contains(") ... ");
    is_rule(line, b'=', RULE) || split_heading(line).is_some() || is_progress()
}

fn only(suite: &[String], test: &str) -> Option<Vec<String>> {
    let Some(path) = between(test, "(", ")") else { return Some(extended(suite, &[test])) };
    // Before Python 3.11, the brackets hold only the class.
    let method = format!(".{}", first_word(test));
    let path = format!("{}{method}", path.strip_suffix(&method).unwrap_or(path));
    match path.strip_prefix("__main__") {
        // The module was run as a script, and its real name is not in the log.
        Some(within_module) => Some(extended(suite, &["-k", &format!("*{within_module}")])),
        None => Some(extended(suite, &[&path])),
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Progress,
    Report,
    /// The lines after a failed comparison, which show the two sides.
    Difference,
    /// After "Ran 3 tests".
    Totals,
}

#[derive(Default)]
struct Unittest {
    part: Part,
    /// The test whose result is still to come.
    started: Option<String>,
    after_rule: bool,
}

/// `test_x (module.Class.test_x)`, and what follows it.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let is_in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    let method = first_word(text);
    let (path, rest) = text[method.len()..].strip_prefix(" (")?.split_once(')')?;
    let is_name = !method.is_empty() && method.chars().chain(path.chars()).all(is_in_path);
    if is_name && path.contains(char::is_alphabetic) { Some((&text[..text.len() - rest.len()], rest)) } else { None }
}

/// `ERROR: test_x (module.Class)`. xmlrunner puts a duration before the colon.
fn split_heading(line: &str) -> Option<(Problem, &str)> {
    let (problem, rest) = match line.strip_prefix("FAIL") {
        Some(rest) => (Problem::Failure, rest),
        None => (Problem::Error, line.strip_prefix("ERROR")?),
    };
    let rest = rest.strip_prefix(": ").or_else(|| Some(rest.strip_prefix(" [")?.split_once("s]: ")?.1))?;
    Some((problem, split_name(rest)?.0))
}

/// absltest tells of its progress as googletest does, with names like `Class.test_x`.
fn as_absltest_names_it(name: &str) -> Option<String> {
    let (test, path) = name.strip_suffix(')')?.split_once(" (")?;
    let class = path.rsplit('.').find(|part| *part != test)?;
    Some(format!("{class}.{test}"))
}

fn outcome_of(text: &str) -> Option<Outcome> {
    let without_duration = text.strip_suffix("s)").and_then(|timed| timed.rsplit_once(" ("));
    match without_duration.map_or(text, |(word, _)| word) {
        "ok" | "expected failure" => Some(Outcome::Passed),
        "FAIL" | "ERROR" | "unexpected success" => Some(Outcome::Failed),
        _ if text.starts_with("skipped ") => Some(Outcome::Skipped),
        _ => None,
    }
}

/// The test that a line of progress starts, and what follows its name.
fn split_start(line: &str) -> Option<(&str, &str)> {
    // xmlrunner indents these lines. unittest itself indents only a subtest's.
    let is_of_xmlrunner = line.starts_with("  test") && (line.ends_with("s)") || line.ends_with(" ..."));
    let (name, rest) = split_name(if is_of_xmlrunner { &line[2..] } else { line })?;
    if rest.is_empty() && name.starts_with("test") {
        return Some((name, rest));
    }
    let rest = rest.strip_prefix(" ...")?.trim_start();
    // Before Python 3.11, the next test goes on in the line of one whose subtests failed.
    let mut later = line.rmatch_indices(") ... ").take(2).map(|(at, dots)| &line[at + dots.len()..]);
    match later.find_map(|text| split_name(text).filter(|(name, _)| name.starts_with("test"))) {
        Some((name, rest)) => Some((name, rest.trim_start_matches(" ...").trim_start())),
        None => Some((name, rest)),
    }
}

impl Reader for Unittest {
    fn may_want(&self, line: &Glance) -> bool {
        let is_under_way = self.part != Part::Progress || self.started.is_some() || self.after_rule;
        is_under_way
            || line.rest.starts_with(" (")
            || line.starts_with_one_of(b"=")
            || matches!(line.first_word, "FAIL:" | "ERROR:" | "FAIL" | "ERROR" | "Ran")
            || (line.rest.is_empty() && is_progress(line.text))
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let heading = self.heading(line);
        self.after_rule = is_rule(line, b'=', RULE);
        if let Some((problem, name)) = heading {
            if let Some(short) = as_absltest_names_it(name) {
                events.emit(Event::Renamed { from: &short, to: name });
            }
            events.emit(Event::SessionUnderWay);
            events.emit(Event::SortedReport(name, problem));
            self.part = Part::Report;
            return Line::Taken;
        }
        if line.starts_with("Ran ") && line.contains(" test") && line.contains(" in ") && line.ends_with('s') {
            self.part = Part::Totals;
            events.emit(Event::OutputOf(Speaker::Whoever));
            return Line::Taken;
        }
        match self.part {
            Part::Totals if line.starts_with("OK") || line.starts_with("FAILED (") || line == "NO TESTS RAN" => {
                events.emit(Event::SessionEnded(Summary::failed_if(line.starts_with("FAILED"))));
                *self = Self::default();
                Line::Taken
            }
            Part::Difference if line.starts_with(['-', '+', '?']) => Line::Taken,
            Part::Report | Part::Difference => self.report_line(line, events),
            Part::Progress | Part::Totals => self.progress_line(line, events),
        }
    }
}

impl Unittest {
    fn heading<'a>(&self, line: &'a str) -> Option<(Problem, &'a str)> {
        if !self.after_rule {
            return split_heading(line).filter(|(_, name)| name.starts_with("test"));
        }
        // Parallel runners leave out the first word.
        split_heading(line).or_else(|| Some((Problem::Error, split_name(line)?.0)))
    }

    fn report_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        // Frames and their source are indented; the exception is not.
        if line.starts_with(' ') || line.starts_with("Traceback ") || line.starts_with("-----") || self.after_rule {
            return Line::Taken;
        }
        if is_comparison(line) {
            self.part = Part::Difference;
        }
        events.emit(Event::Headline(line));
        Line::Text(line)
    }

    fn progress_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let mut rest = line;
        if let Some((name, after_name)) = split_start(line) {
            events.emit(Event::SessionUnderWay);
            // A test with subtests gets no result line of its own.
            if let Some(earlier) = self.started.replace(name.into()) {
                events.emit(Event::Abandoned(&earlier));
            }
            events.emit(Event::Started(name.into()));
            rest = after_name;
        }
        let Some(started) = &self.started else {
            if is_progress(line) {
                problems_in(line).for_each(|problem| events.emit(Event::ProgressMark(problem)));
            }
            return Line::Foreign;
        };
        // A docstring's first line comes between the name and the result.
        let result = rest.rsplit_once(" ... ").map_or(rest, |(_, result)| result);
        match outcome_of(result) {
            Some(outcome) if !rest.starts_with(' ') => {
                events.emit(Event::Finished(started.as_str().into(), outcome));
                self.started = None;
                Line::Taken
            }
            _ => Line::Text(rest.trim_start()),
        }
    }
}
