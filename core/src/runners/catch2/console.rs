//! Catch2's console reporter. It names a test that passes only with `--durations yes` or `--success`.

use crate::marks::Outcome;
use crate::runners::comparison::Comparison;
use crate::runners::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use crate::runners::lines::is_rule;

const RULE: usize = 79;
/// A name as long as this may go on in the next line.
const WRAPPED_NAME: std::ops::Range<usize> = 61..400;

#[derive(Default, PartialEq)]
enum Part {
    #[default]
    Outside,
    Title,
    Sections,
    Location,
    Body,
    Source,
    Expansion,
}

#[derive(Default)]
pub struct Console {
    part: Part,
    name: String,
    comparison: Comparison,
}

pub fn opens_run(line: &str) -> bool {
    is_rule(line, b'~', RULE) || is_rule(line, b'-', RULE)
}

/// The name in `0.012 s: name`.
fn timed_test(line: &str) -> Option<&str> {
    if !line.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    line.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.').strip_prefix(" s: ")
}

impl Reader for Console {
    fn may_want(&self, line: &Glance) -> bool {
        self.part != Part::Outside
            || line.starts_with_digit()
            || line.text.starts_with("---")
            || matches!(line.first_word, "test" | "All")
            || line.text.ends_with(" application.")
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if line.ends_with(" host application.") && line.contains(" is a Catch") {
            events.emit(Event::SessionUnderWay);
            return Line::Taken;
        }
        if line.starts_with("test cases: ") || line.starts_with("All tests passed (") {
            let failed = line.split('|').any(|count| count.trim_end().ends_with(" failed"));
            events.emit(Event::SessionEnded(Summary::failed_if(failed)));
            self.part = Part::Outside;
            return Line::Taken;
        }
        if is_rule(line, b'-', RULE) {
            self.part = if self.part == Part::Sections { Part::Location } else { Part::Title };
            return Line::Foreign;
        }
        if let Some(name) = timed_test(line) {
            events.emit(Event::Listed(name, Outcome::Passed));
            return Line::Taken;
        }
        // Other programs draw such rules too, so nothing is taken before the dots confirm the heading.
        match self.part {
            Part::Title => {
                self.name = line.trim().into();
                self.part = Part::Sections;
            }
            Part::Sections if line.starts_with(' ') => {}
            Part::Sections if WRAPPED_NAME.contains(&self.name.len()) => self.name = format!("{} {line}", self.name),
            Part::Sections => self.part = Part::Outside,
            Part::Location if is_rule(line, b'.', RULE) => {
                self.part = Part::Body;
                events.emit(Event::OutputOf(Speaker::Whoever));
            }
            Part::Outside | Part::Location => {}
            Part::Body | Part::Source | Part::Expansion => return self.body_line(line, events),
        }
        Line::Foreign
    }
}

impl Console {
    fn body_line<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        if line.ends_with(": FAILED:") {
            events.emit(Event::SessionUnderWay);
            events.emit(Event::Report(self.name.as_str().into()));
            self.part = Part::Source;
            self.comparison = Comparison::default();
            return Line::Taken;
        }
        if ["PASSED:", "FAILED - but was ok:", "SKIPPED:"].iter().any(|end| line.ends_with(end)) {
            self.part = Part::Source;
            events.emit(Event::OutputOf(Speaker::Ignored));
            return Line::Taken;
        }
        if !line.starts_with(' ') {
            self.part = if line == "with expansion:" { Part::Expansion } else { Part::Body };
            return Line::Text(line);
        }
        if self.part == Part::Source {
            self.comparison.source(line, events);
            if !line.contains("Unknown expression") {
                events.emit(Event::Headline(line));
            }
            return Line::Taken;
        }
        if self.part == Part::Expansion {
            self.comparison.values(line, events);
        }
        events.emit(Event::Headline(line));
        Line::Text(line)
    }
}
