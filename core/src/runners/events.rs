//! What a reader says about its runner's output. A reader only tells: it cannot ask what has been made of its events.

use crate::marks::Outcome;
use crate::signs::Cause;
use crate::text::first_word;

/// Reads one runner's output. It may meet that output in the middle, or inside another runner's.
pub trait Reader: Send {
    /// A quick look, which spares `read` most lines of other programs. It may only say no where `read` would find the
    /// line foreign and change nothing. Debug builds check the answer and the events.
    fn may_want(&self, _line: &Glance) -> bool {
        true
    }

    fn read<'a>(&mut self, line: &'a str, events: &mut dyn Events) -> Line<'a>;

    /// The output has ended.
    fn finish(&mut self, _events: &mut dyn Events) {}
}

/// A line without its indentation, cut up once for all readers.
pub struct Glance<'a> {
    pub text: &'a str,
    pub first_word: &'a str,
    /// It begins with the space after the first word.
    pub rest: &'a str,
}

impl<'a> Glance<'a> {
    pub fn at(line: &'a str) -> Self {
        let text = line.trim_ascii_start();
        let (first_word, rest) = text.split_at(first_word(text).len());
        Self { text, first_word, rest }
    }

    pub fn starts_with_digit(&self) -> bool {
        self.text.as_bytes().first().is_some_and(u8::is_ascii_digit)
    }

    /// Whether it starts with one of these ASCII characters.
    pub fn starts_with_one_of<const N: usize>(&self, characters: &[u8; N]) -> bool {
        self.text.as_bytes().first().is_some_and(|first| characters.iter().any(|character| character == first))
    }
}

/// What a reader makes of a line.
pub enum Line<'a> {
    /// Not its own.
    Foreign,
    /// Its own, and no evidence: a result, a heading or quoted source.
    Taken,
    /// Its own, and this part may hold an error.
    Text(&'a str),
}

impl Line<'_> {
    /// Offers a foreign line to another reader.
    pub fn or_else(self, read: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::Foreign) { read() } else { self }
    }
}

pub trait Events {
    fn emit(&mut self, event: Event);
}

/// A session is one run of a test program, from its banner to its summary.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The line is this runner's, and says nothing of whether its session has ended.
    Recognised,
    SessionBegan,
    /// A session is going on. The log may lack its beginning.
    SessionUnderWay,
    SessionStopped,
    SessionEnded(Summary),
    /// The test program or build folder.
    Place(&'a str),
    /// The runner named its failures and kept their output to itself.
    OutputHidden,
    /// The names only describe the tests, and the runner cannot select by them.
    NamesCannotSelect,
    Table(&'a Table),

    /// The next lines are this test's. With an empty name, the next result of that worker says which test it was.
    Started(TestId<'a>),
    /// A second result for a test replaces the first, as after a retry.
    Finished(TestId<'a>, Outcome),
    /// A result in a list that may repeat earlier ones. It counts only for a test that has none.
    Listed(&'a str, Outcome),
    /// This test has ended, and will get no result.
    Abandoned(&'a str),
    /// A crash that was printed just now happened in this test.
    CrashedIn(&'a str),
    /// A test has failed, and its report will say which.
    ProgressMark(Problem),
    /// This test failed, and the next lines are its report.
    Report(TestId<'a>),
    /// Like `Report`, for a name that can fail many times over.
    AnotherReport(TestId<'a>),
    /// Like `Report`, where reports are sorted by their kind of problem and not by time.
    SortedReport(&'a str, Problem),
    Renamed {
        from: &'a str,
        to: &'a str,
    },

    /// Whose the next lines are. The events below are about that test.
    OutputOf(Speaker<'a>),
    /// The first line of what went wrong, unless the test has one.
    Headline(&'a str),
    /// The headline that comes next names CUDA, and is cut to the terminal's width.
    CutShort,
    RanOn {
        worker: u32,
    },
    /// Text that may hold an error, other than that which the reader returns for the line.
    Text(&'a str),
    /// An error that only the reader can see, with words for it.
    Error(Cause, &'a str),
    /// A test within the test has begun. If it passes, what it printed is no evidence.
    InnerTestBegan,
    InnerTestPassed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summary {
    AllPassed,
    SomeFailed,
}

impl Summary {
    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::SomeFailed } else { Self::AllPassed }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TestId<'a> {
    pub name: &'a str,
    pub worker: Option<u32>,
}

impl<'a> TestId<'a> {
    pub fn on_worker(name: &'a str, worker: u32) -> Self {
        Self { name, worker: Some(worker) }
    }
}

impl<'a> From<&'a str> for TestId<'a> {
    fn from(name: &'a str) -> Self {
        Self { name, worker: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speaker<'a> {
    /// The one test that is running, or else nobody.
    Whoever,
    /// One of several tests that print at once.
    Unknown,
    /// A test that has failed or is still running.
    Test(&'a str),
    /// A test that passed, or a part of the report that holds no evidence.
    Ignored,
}

/// Python's runners tell a failed assertion from an exception around the test, and print each kind together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Problem {
    Failure,
    Error,
}

/// What a summary table says, which may be more than the log shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub errors: u64,
    /// The first sets with errors, outermost first.
    pub erring_sets: Vec<String>,
    /// How many lines it has, with its heading.
    pub height: u64,
}
