//! Maven's Surefire. It names only the tests that fail, and here they are called `Class.method`.

use super::definition::{Definition, Timing};
use super::events::{Event, Events, Glance, Line, Reader, Speaker, Summary};
use super::lines::extended;
use crate::text::{clipped, first_word};

pub static DEFINITION: Definition = Definition {
    name: "maven",
    reader: Some(|| Box::<Maven>::default()),
    opens_run: |line| without_level(line).is_some_and(|text| text.starts_with(TOTALS) || class_started(text).is_some()),
    names_passing_tests: false,
    timing: Timing::Late,
    suite: &["mvn", "test"],
    only: |suite, test| {
        let selection = format!("-Dtest={}", test.replacen('.', "#", 1));
        Some(extended(suite, &[&selection, "-Dsurefire.failIfNoSpecifiedTests=false"]))
    },
    ..Definition::BASIC
};

const TOTALS: &str = "Tests run: ";
const LISTS: [&str; 5] = ["Errors:", "Failures:", "Failed tests:", "Tests in error:", "Crashed tests:"];
const NAME_BYTES: usize = 400;

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Outside,
    Report,
    FailureList,
    CrashList,
}

#[derive(Default)]
struct Maven {
    part: Part,
    /// The class that is running, without its package.
    class: String,
}

fn without_level(line: &str) -> Option<&str> {
    let rest = line.strip_prefix('[')?;
    ["INFO] ", "ERROR] ", "WARNING] "].iter().find_map(|level| rest.strip_prefix(level))
}

fn without_package(path: &str) -> &str {
    let class = path.match_indices('.').find(|(dot, _)| path[dot + 1..].starts_with(char::is_uppercase));
    match class {
        Some((dot, _)) if path.starts_with(char::is_lowercase) => &path[dot + 1..],
        _ => path,
    }
}

fn class_started(text: &str) -> Option<&str> {
    let path = text.strip_prefix("Running ").filter(|path| !path.contains([' ', '/']))?;
    Some(without_package(path)).filter(|class| class.len() < path.len() && class.contains("Test"))
}

impl Reader for Maven {
    fn may_want(&self, line: &Glance) -> bool {
        self.part != Part::Outside
            || line.starts_with_one_of(b"[")
            || line.first_word == "Tests"
            || line.text.ends_with('!')
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a> {
        let leveled = without_level(line);
        let text = leveled.unwrap_or(line);
        if let Some(class) = leveled.and_then(class_started) {
            events.emit(Event::SessionUnderWay);
            events.emit(Event::OutputOf(Speaker::Whoever));
            *self = Self { part: Part::Outside, class: clipped(class, NAME_BYTES) };
        } else if text.starts_with(TOTALS) && text.contains(", Failures: ") {
            self.totals(text, events);
        } else if text.ends_with("<<< ERROR!") || text.ends_with("<<< FAILURE!") {
            events.emit(Event::Recognised);
            events.emit(Event::Report(self.name_in(text).as_str().into()));
            self.part = Part::Report;
        } else if LISTS.contains(&text) && (leveled.is_some() || text == "Tests in error:") {
            self.part = if text.starts_with("Crashed") { Part::CrashList } else { Part::FailureList };
        } else {
            return self.other_line(line, leveled, events);
        }
        Line::Taken
    }
}

impl Maven {
    /// There are totals for each class, with its time, and then for all.
    fn totals(&mut self, text: &str, events: &mut dyn Events) {
        self.part = Part::Outside;
        if !text.contains("Time elapsed") {
            return events.emit(Event::SessionEnded(Summary::failed_if(!text.contains("Failures: 0, Errors: 0"))));
        }
        if let Some((_, class)) = text.rsplit_once("- in ") {
            self.class = clipped(without_package(class), NAME_BYTES);
        }
        events.emit(Event::Recognised);
        events.emit(Event::OutputOf(Speaker::Whoever));
    }

    /// From `method`, `method(package.Class)`, `package.Class.method` or `Class>Base.method:12->helper:3`.
    fn name_in(&self, text: &str) -> String {
        let word = first_word(text.trim_ascii_start());
        let (path, brackets) = word.split_once('(').unwrap_or((word, ""));
        let path = without_package(path.split([':', '[', '{']).next().unwrap_or(path));
        if let Some((classes, method)) = path.rsplit_once('.') {
            return format!("{}.{method}", classes.split('>').next().unwrap_or(classes));
        }
        let in_brackets = brackets.split(')').next().filter(|class| class.contains('.')).map(without_package);
        match in_brackets.unwrap_or(&self.class) {
            class if class.is_empty() || path.starts_with(char::is_uppercase) => path.into(),
            class => format!("{class}.{path}"),
        }
    }

    fn other_line<'a>(&mut self, line: &'a str, leveled: Option<&'a str>, events: &mut dyn Events) -> Line<'a> {
        let text = leveled.unwrap_or(line);
        let is_indented = text.starts_with("  ");
        // An excerpt may lack the list's heading.
        let is_entry = is_indented && (self.part == Part::FailureList || (leveled.is_some() && looks_like_entry(text)));
        if is_entry && !text.trim_ascii_start().starts_with("Run ") {
            events.emit(Event::Recognised);
            events.emit(Event::Report(self.name_in(text).as_str().into()));
            let message = text.trim_ascii_start().split_once(' ').map_or("", |(_, message)| message);
            events.emit(Event::Headline(message.trim_start_matches(['»', '?', ' '])));
            return Line::Text(message);
        }
        if self.part == Part::CrashList {
            self.part = Part::Outside;
            events.emit(Event::CrashedIn(without_package(text)));
            return Line::Taken;
        }
        if self.part != Part::Report {
            return Line::Foreign;
        }
        if line.trim_ascii_start().starts_with("at ") {
            return Line::Taken;
        }
        events.emit(Event::Headline(line));
        Line::Text(line)
    }
}

/// `  SomeTest.method:12 message`.
fn looks_like_entry(text: &str) -> bool {
    let word = first_word(text.trim_ascii_start());
    word.starts_with(char::is_uppercase) && (word.contains("Test.") || word.contains("Test>")) && !word.contains('/')
}
