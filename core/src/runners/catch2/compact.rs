//! Catch2's compact reporter. It names no test, so a failure goes by its file and line.

use crate::runners::comparison::Comparison;
use crate::runners::events::{Event, Events, Glance, Line, Summary};
use crate::text::{file_name, first_word};

pub fn may_want(line: &Glance) -> bool {
    line.first_word.ends_with(':') || matches!(line.first_word, "Failed" | "Passed")
}

pub fn read<'a>(line: &'a str, events: &mut dyn Events) -> Line<'a> {
    if (line.starts_with("Failed ") || line.starts_with("Passed ")) && is_summary(line) {
        events.emit(Event::SessionEnded(Summary::failed_if(line.starts_with("Failed"))));
        return Line::Taken;
    }
    let Some((place, result)) = split_place(line) else { return Line::Foreign };
    if result.starts_with("passed: ") || result.starts_with("failed - but was ok: ") {
        return Line::Taken;
    }
    let Some(failure) = result.strip_prefix("failed: ") else { return Line::Foreign };
    events.emit(Event::SessionUnderWay);
    events.emit(Event::NamesCannotSelect);
    events.emit(Event::Report(file_name(place).into()));
    events.emit(Event::Headline(failure));

    let (expression, message) = failure.split_once(" message").unwrap_or((failure, ""));
    if let Some((source, values)) = expression.split_once(" for: ") {
        let mut comparison = Comparison::default();
        comparison.source(source, events);
        comparison.values(values.split(" with ").next().unwrap_or(values), events);
    }
    Line::Text(message.split("; expression was:").next().unwrap_or(message))
}

fn is_summary(line: &str) -> bool {
    line.ends_with('.') && line.contains(" test case") && line.contains(" assertion")
}

/// `src/a.cpp:31` and what follows it.
fn split_place(line: &str) -> Option<(&str, &str)> {
    let word = first_word(line);
    let place = word.strip_suffix(':')?;
    let (file, number) = place.rsplit_once(':')?;
    let is_source = [".cpp", ".cu", ".cc", ".cxx", ".hpp", ".cuh", ".h"].iter().any(|end| file.ends_with(end));
    if is_source && number.parse::<u32>().is_ok() { Some((place, line.get(word.len() + 1..)?)) } else { None }
}
