//! The command line of a test program, with or without cargo before it.

use crate::runners::lines::extended;
use crate::text::file_name;

/// The options that take the next argument as their value.
pub const OPTIONS_WITH_VALUE: [&str; 6] = ["--skip", "--test-threads", "--color", "--format", "--logfile", "-Z"];

/// The words up to the test program's own arguments, with cargo's `--` added, and then those arguments.
pub fn split_at_separator(suite: &[String]) -> (Vec<String>, &[String]) {
    let through_cargo = suite.iter().take(2).any(|word| file_name(word).starts_with("cargo"));
    if !through_cargo {
        let (program, own_arguments) = suite.split_at(suite.len().min(1));
        return (program.to_vec(), own_arguments);
    }
    match suite.iter().position(|word| word == "--") {
        Some(separator) => (suite[..=separator].to_vec(), &suite[separator + 1..]),
        None => (extended(suite, &["--"]), &[]),
    }
}

/// A command to which the whole names of tests can be added.
pub fn before_names(suite: &[String]) -> Vec<String> {
    let (mut command, own_arguments) = split_at_separator(suite);
    let is_kept = |word: &&String| matches!(word.as_str(), "--ignored" | "--include-ignored");
    command.extend(own_arguments.iter().filter(is_kept).cloned());
    extended(&command, &["--exact"])
}

/// Cargo names a test program after its target and a hash. The folder differs between its releases and settings.
pub fn target_in(path: &str) -> Option<&str> {
    let (target, hash) = file_name(path).trim_end_matches(".exe").rsplit_once('-')?;
    let is_hash = hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { Some(target) } else { None }
}
