//! Finds a GPU error or a crash in a line of a program's output. The patterns are in `core/data`.

mod cause;
mod figures;
mod finding;
mod gate;
mod patterns;
mod sign;
mod statuses;
mod tables;
mod words;

pub use cause::Cause;
pub(crate) use finding::{Mention, is_comparison, sign_words};
pub(crate) use gate::Gate;
pub(crate) use patterns::{Groups, Patterns};
pub use sign::Sign;
pub(crate) use sign::TEXT_BYTES;
pub(crate) use words::{Word, word};
