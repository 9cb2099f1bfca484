//! Catch2, with its console, compact and XML reporters.

mod compact;
mod console;
mod selection;
mod xml;

use super::definition::{Definition, Timing};
use super::events::{Events, Glance, Line, Reader};
use super::lines::extended;

pub static DEFINITION: Definition = Definition {
    name: "catch2",
    reader: Some(|| Box::<Catch2>::default()),
    opens_run: console::opens_run,
    names_passing_tests: false,
    can_be_isolated: true,
    timing: Timing::EndsOnly,
    rerun_suite: |given, _| Some(given.to_vec()),
    only: |suite, test| Some(extended(suite.get(..1)?, &[&selection::pattern(test)])),
    selection: Some(selection::SELECTION),
    ..Definition::BASIC
};

#[derive(Default)]
struct Catch2 {
    console: console::Console,
    xml: xml::Xml,
}

impl Reader for Catch2 {
    fn may_want(&self, line: &Glance) -> bool {
        self.xml.may_want(line) || self.console.may_want(line) || compact::may_want(line)
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        self.xml.read(line, events).or_else(|| self.console.read(line, events)).or_else(|| compact::read(line, events))
    }
}
