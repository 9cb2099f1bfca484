//! The test runners. Each is one module with a `DEFINITION`: how to read its output, how to recognise its processes,
//! and how to run one of its tests. To add a runner, write its module and list it in `ALL`.

mod comparison;
mod definition;
mod events;
mod lines;
mod selection;

mod bazel;
mod catch2;
mod ctest;
mod go;
mod googletest;
mod julia;
mod junit;
mod libtest;
mod lit;
mod maven;
mod nextest;
mod pytest;
mod unittest;

use definition::Definition;
pub(crate) use definition::{JunitCase, JunitDialect, Program};
pub use definition::{Listing, Timing};
pub use events::Table;
pub(crate) use events::{Event, Events, Glance, Line, Problem, Reader, Speaker, Summary, TestId};
pub use selection::{Chosen, Pace, Request, Selection, fit_on_command_line};

/// In the order in which their readers are asked. A runner that starts other runners comes before them.
static ALL: &[&Definition] = &[
    &bazel::DEFINITION,
    &lit::DEFINITION,
    &ctest::DEFINITION,
    &nextest::DEFINITION,
    &pytest::DEFINITION,
    &googletest::DEFINITION,
    &libtest::DEFINITION,
    &go::DEFINITION,
    &maven::DEFINITION,
    &catch2::DEFINITION,
    &unittest::DEFINITION,
    &julia::DEFINITION,
    &junit::DEFINITION,
];

#[derive(Clone, Copy)]
pub struct Runner(&'static Definition);

impl Runner {
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().map(|definition| Self(definition))
    }

    /// By the name that reports give it.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|runner| runner.0.name == name)
    }

    /// One test cannot break the context of another.
    pub fn has_process_per_test(self) -> bool {
        self.0.has_process_per_test
    }

    /// A failure's report holds the error that caused it, so one with no GPU error in it had another cause.
    pub fn shows_every_error(self) -> bool {
        self.0.shows_every_error
    }

    /// Whether its usual output names a test that passes.
    pub fn names_passing_tests(self) -> bool {
        self.0.names_passing_tests
    }

    /// Whether `gpuwatch run --isolate` can rerun its tests without being told how.
    pub fn can_be_isolated(self) -> bool {
        self.0.can_be_isolated
    }

    pub fn timing(self) -> Timing {
        self.0.timing
    }

    pub fn listing(self) -> Option<&'static Listing> {
        self.0.listing.as_ref()
    }

    /// The usual command for a whole suite. There is none where each suite is a program with its own name.
    pub fn suite(self) -> Option<Vec<String>> {
        let usual = self.0.suite;
        if usual.is_empty() { None } else { Some(lines::words(usual)) }
    }

    /// The command that `only` should narrow, for a suite that was started as `given` and whose output named `place`.
    /// A script around the runner may not pass arguments on, so it is left out where the output shows a way.
    pub fn rerun_suite(self, given: &[String], place: Option<&str>) -> Option<Vec<String>> {
        (self.0.rerun_suite)(given, place)
    }

    /// Narrows the command of a suite to one test, where the runner can.
    pub fn only(self, suite: &[String], test: &str) -> Option<Vec<String>> {
        (self.0.only)(suite, test)
    }

    /// How to list its tests and run many of them, for a runner that has no plugin and one process for all tests.
    pub fn selection(self) -> Option<&'static Selection> {
        self.0.selection.as_ref()
    }

    /// A test's name as the runner takes it on its command line, from the name that a plugin gave it.
    pub fn as_argument(self, test: &str) -> &str {
        (self.0.as_argument)(test)
    }

    /// A command of this runner's, with its tests run under a tool such as compute-sanitizer.
    pub fn under(self, tool: &[&str], command: &[String]) -> Vec<String> {
        (self.0.under)(tool, command)
    }

    pub(crate) fn reader(self) -> Option<Box<dyn Reader>> {
        self.0.reader.map(|new| new())
    }

    /// Whether an excerpt of the runner's output can begin so. Such lines are never indented, so they show a margin.
    pub(crate) fn opens_run(self, line: &str) -> bool {
        (self.0.opens_run)(line)
    }

    /// The runner that wrote a JUnit file, as far as one of its cases shows.
    pub(crate) fn of_junit(case: &JunitCase) -> (Self, &'static JunitDialect) {
        let mut dialects = Self::all().filter_map(|runner| Some((runner, runner.0.junit.as_ref()?)));
        dialects.find(|(_, dialect)| (dialect.wrote)(case)).expect("the last dialect takes any file")
    }
}

/// The one test that a process was started to run.
pub(crate) fn own_test<'a>(process: &Program<'a>, parent: Option<&Program>) -> Option<&'a str> {
    ALL.iter().find_map(|runner| (runner.own_test)(process, parent))
}

/// The test that started a process, as a variable of its runner's has it. That test may have ended since.
pub(crate) fn starting_test<'a>(process: &Program<'a>) -> Option<&'a str> {
    ALL.iter().find_map(|runner| (runner.starting_test)(process))
}

/// The function in a call's stack that sets up, or tears down, what several tests share.
pub(crate) fn shared_set_up(stack: &[crate::launches::Frame]) -> Option<&str> {
    ALL.iter().find_map(|runner| (runner.shared_set_up)(stack))
}

/// A runner's name and what it was told to run, if the process is a runner's.
pub(crate) fn describe(process: &Program) -> Option<String> {
    ALL.iter().find_map(|runner| (runner.describe)(process))
}

impl PartialEq for Runner {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Runner {}

impl std::fmt::Display for Runner {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.0.name)
    }
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(self, out)
    }
}

impl serde::Serialize for Runner {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
