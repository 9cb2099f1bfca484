//! The logic of gpuwatch. Nothing here does I/O or reads a clock: observations and times go in, and incidents,
//! health and verdicts come out.

pub mod attribution;
mod byte_set;
pub mod catalog;
pub mod claims;
pub mod engine;
mod family;
pub mod filter;
pub mod gpu;
pub mod health;
pub mod incident;
mod inventory;
pub mod jobs;
pub mod kernel;
mod kind;
pub mod launches;
pub mod lenient;
pub mod logs;
pub mod marks;
pub mod observation;
pub mod process;
pub mod protocol;
pub mod run;
pub mod runners;
pub mod secrets;
pub mod signals;
pub mod signs;
pub mod text;
pub mod thresholds;
pub mod time;
pub mod triage;
pub mod vendor;
pub mod verdict;
pub mod viewer;
