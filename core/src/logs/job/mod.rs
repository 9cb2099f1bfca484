//! Reads a log as the output of a job: who printed each line, what went wrong there, and what the launchers said.
//!
//! All the lines with the same `prefixes` are one `voice`. A launcher's words about a process make another. When a
//! launch ends, `identities` works out which voices are the same rank.

mod clock;
mod facts;
mod identities;
mod launches;
mod origin;
mod prefixes;
mod reader;
mod summary;
mod voices;

pub use facts::fact_words;
pub use origin::Origin;
pub use prefixes::{after_progress_bar, without_logger};
pub use reader::{JobLine, JobReader, Scope};
