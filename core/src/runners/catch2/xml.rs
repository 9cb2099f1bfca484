//! Catch2's XML reporter. It has a tag on each line, with the program's own output between, so it is read by lines.

use crate::marks::Outcome;
use crate::runners::comparison::Comparison;
use crate::runners::events::{Event, Events, Glance, Line, Summary};
use crate::text::between;

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Other,
    Source,
    Values,
}

#[derive(Default)]
pub struct Xml {
    /// The test that is open.
    name: Option<String>,
    has_passed: bool,
    in_failed_check: bool,
    part: Part,
    comparison: Comparison,
    any_failed: bool,
}

impl Xml {
    pub fn may_want(&self, line: &Glance) -> bool {
        self.name.is_some() || line.starts_with_one_of(b"<")
    }

    pub fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let text = line.trim_ascii_start();
        if text.starts_with("<Catch name=") || text.starts_with("<Catch2TestRun ") {
            events.emit(Event::SessionBegan);
            *self = Self::default();
        } else if text.starts_with("</Catch") {
            events.emit(Event::SessionEnded(Summary::failed_if(self.any_failed)));
        } else if let Some(rest) = text.strip_prefix("<TestCase name=") {
            self.begin_case(between(rest, "\"", "\"").unwrap_or(""), events);
        } else if self.name.is_none() {
            return Line::Foreign;
        } else if text.starts_with('<') {
            self.tag(text, events);
        } else {
            return self.content(text, events);
        }
        Line::Taken
    }

    fn begin_case(&mut self, name: &str, events: &mut dyn Events) {
        let name = quick_xml::escape::unescape(name).unwrap_or(name.into());
        events.emit(Event::SessionUnderWay);
        events.emit(Event::Started(name.as_ref().into()));
        *self = Self { name: Some(name.into()), any_failed: self.any_failed, ..Self::default() };
    }

    fn tag(&mut self, text: &str, events: &mut dyn Events) {
        self.part = match text {
            "<Original>" => Part::Source,
            "<Expanded>" => Part::Values,
            _ => Part::Other,
        };
        if text.starts_with("<Expression ") {
            self.in_failed_check = text.contains("success=\"false\"");
            self.comparison = Comparison::default();
        } else if text.starts_with("<OverallResult ") {
            self.has_passed = text.contains("success=\"true\"");
        } else if text.starts_with("</TestCase>")
            && let Some(name) = self.name.take()
        {
            self.any_failed |= !self.has_passed;
            let outcome = if self.has_passed { Outcome::Passed } else { Outcome::Failed };
            events.emit(Event::Finished(name.as_str().into(), outcome));
        } else {
            // What a program prints follows the last tag at once.
            events.emit(Event::Text(text.rsplit_once('>').map_or("", |(_, rest)| rest)));
        }
    }

    fn content<'a>(&mut self, text: &'a str, events: &mut dyn Events) -> Line<'a> {
        match self.part {
            Part::Source | Part::Values if !self.in_failed_check => return Line::Taken,
            Part::Source => {
                self.comparison.source(text, events);
                events.emit(Event::Headline(text));
                return Line::Taken;
            }
            Part::Values => self.comparison.values(text, events),
            Part::Other => {}
        }
        Line::Text(text)
    }
}
