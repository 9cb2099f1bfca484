//! Loads jobs.tsv, whose head says what each fact means.

use std::sync::LazyLock;

use strum::EnumString;

use crate::catalog::cell;
use crate::signs::{Patterns, Word};

#[derive(Clone, Copy, Debug, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Fact {
    Start,
    Restart,
    Member,
    Speaker,
    Exit,
    Closed,
    Summary,
    Success,
    Collective,
    Enqueued,
    Absent,
    LastError,
    Traceback,
    Aside,
    TimeLimit,
    Preempted,
    Stopped,
    Relay,
    LateException,
    Exception,
    Complaint,
}

impl Fact {
    /// The key in causes.tsv, for a fact that tells how a program ended.
    pub fn cause(self) -> Option<&'static str> {
        match self {
            Self::TimeLimit => Some("time-limit"),
            Self::Preempted => Some("preempted"),
            Self::Stopped => Some("stopped"),
            Self::LateException => Some("late-exception"),
            Self::Exception => Some("exception"),
            _ => None,
        }
    }

    pub fn is_stop(self) -> bool {
        matches!(self, Self::TimeLimit | Self::Preempted | Self::Stopped)
    }
}

pub static FACTS: LazyLock<Patterns<Fact>> =
    LazyLock::new(|| Patterns::new(include_str!("../../../data/jobs.tsv"), |name| Some(cell(name))));

/// A line with none of these tells no fact.
pub fn fact_words() -> impl Iterator<Item = Word> {
    FACTS.words()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fact_is_found_in_its_example() {
        for row in FACTS.rows() {
            assert!(FACTS.matching(row.example).any(|found| found.pattern == row.pattern), "{}", row.pattern);
        }
    }
}
