//! Offers each line to the runners' readers, and passes their events to an assembler.

use super::assembler::{Assembler, Context};
use crate::runners::{Event, Events, Glance, Line, Reader, Runner};

/// Carries one runner's events.
pub struct Delivery<'a> {
    pub runner: Runner,
    pub assembler: &'a mut Assembler,
    pub context: &'a mut Context,
}

impl Events for Delivery<'_> {
    fn emit(&mut self, event: Event) {
        self.assembler.take(self.runner, event, self.context);
    }
}

/// For checking that a reader has nothing to say of a line that it did not want.
struct NoEvents;

impl Events for NoEvents {
    fn emit(&mut self, event: Event) {
        panic!("a line that was not wanted gave {event:?}");
    }
}

pub struct Readers {
    all: Vec<(Runner, Box<dyn Reader>)>,
    /// Asked first. That is quick, and lets a runner keep the output of the programs that it starts.
    last: usize,
    took_last_line: bool,
}

impl Default for Readers {
    fn default() -> Self {
        let all = Runner::all().filter_map(|runner| Some((runner, runner.reader()?))).collect();
        Self { all, last: 0, took_last_line: false }
    }
}

impl Readers {
    /// Returns the part of the line that may hold an error.
    pub fn read<'a>(&mut self, line: &'a str, assembler: &mut Assembler, context: &mut Context) -> Option<&'a str> {
        let answer = self.offer(line, assembler, context);
        self.took_last_line = !matches!(answer, Line::Foreign);
        match answer {
            Line::Foreign => Some(line),
            Line::Taken => None,
            Line::Text(text) => Some(text),
        }
    }

    fn offer<'a>(&mut self, line: &'a str, assembler: &mut Assembler, context: &mut Context) -> Line<'a> {
        let first = self.last;
        let (runner, reader) = &mut self.all[first];
        let answer = reader.read(line, &mut Delivery { runner: *runner, assembler, context });
        if !matches!(answer, Line::Foreign) {
            return answer;
        }
        let glance = Glance::at(line);
        for (index, (runner, reader)) in self.all.iter_mut().enumerate() {
            if index == first {
                continue;
            }
            if !reader.may_want(&glance) {
                debug_assert!(matches!(reader.read(line, &mut NoEvents), Line::Foreign), "{runner} wants {line:?}");
                continue;
            }
            let answer = reader.read(line, &mut Delivery { runner: *runner, assembler, context });
            if !matches!(answer, Line::Foreign) {
                self.last = index;
                return answer;
            }
        }
        Line::Foreign
    }

    pub fn took_last_line(&self) -> bool {
        self.took_last_line
    }

    pub fn finish(&mut self, assembler: &mut Assembler, context: &mut Context) {
        for (runner, reader) in &mut self.all {
            reader.finish(&mut Delivery { runner: *runner, assembler, context });
        }
    }
}
