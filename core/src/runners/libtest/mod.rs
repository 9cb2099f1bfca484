//! `cargo test`, whose test programs are built on libtest.

mod arguments;
mod reader;
mod selection;

use super::definition::{Definition, Program};
use super::lines::{extended, runs_program, words};
use arguments::{OPTIONS_WITH_VALUE, before_names, target_in};

pub static DEFINITION: Definition = Definition {
    name: "cargo_test",
    reader: Some(|| Box::<reader::Libtest>::default()),
    opens_run: reader::opens_excerpt,
    can_be_isolated: true,
    own_test: |process, _| if is_test_program(process) { exact_filter(process) } else { None },
    describe: |process| Some(format!("cargo test {}", target_of(process)?)),
    suite: &["cargo", "test"],
    rerun_suite,
    only,
    selection: Some(selection::SELECTION),
    ..Definition::BASIC
};

fn target_of<'a>(process: &Program<'a>) -> Option<&'a str> {
    process.args.iter().take(2).find_map(|arg| target_in(arg))
}

/// `srun` and `uv` have an `--exact` too.
fn is_test_program(process: &Program) -> bool {
    target_of(process).is_some()
        || process.args.first().is_some_and(|program| program.contains("/deps/"))
        || process.args.iter().any(|arg| arg == "--nocapture")
}

/// The name in `PROGRAM --exact NAME`, where there is only one.
pub(super) fn exact_filter<'a>(process: &Program<'a>) -> Option<&'a str> {
    if !process.args.iter().any(|arg| arg == "--exact") || process.name.starts_with("cargo") {
        return None;
    }
    let is_filter =
        |before: &str, arg: &str| !arg.starts_with('-') && !arg.contains('/') && !OPTIONS_WITH_VALUE.contains(&before);
    let filters: Vec<_> = process.args.windows(2).filter(|pair| is_filter(&pair[0], &pair[1])).collect();
    match filters[..] {
        [pair] => Some(&pair[1]),
        _ => None,
    }
}

fn rerun_suite(given: &[String], place: Option<&str>) -> Option<Vec<String>> {
    match place {
        Some(program) if !runs_program(given, "cargo") => Some(words(&[program])),
        _ => Some(given.to_vec()),
    }
}

/// nextest takes the same arguments.
pub(super) fn only(suite: &[String], test: &str) -> Option<Vec<String>> {
    Some(extended(&before_names(suite), &[test]))
}
