//! Takes off all that says who printed a line. Launchers nest, so a line can have several labels.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::logs::labels::{Labelled, ProgramLine, length_before};
use crate::text::leading_number;

const MAX_LABELS: usize = 4;
pub const SEPARATOR: char = '\n';

/// `node7: ` from pdsh and `[3] ` from MPICH also start ordinary lines. Each form counts once the log has shown it
/// before something that only a job prints.
#[derive(Default)]
pub struct Prefixes {
    has_host_labels: bool,
    has_number_labels: bool,
}

impl Prefixes {
    /// Returns the program's own text, and adds each label to `labels`.
    pub fn strip<'a>(&mut self, mut line: ProgramLine<'a>, labels: &mut String) -> &'a str {
        for _ in 0..MAX_LABELS {
            let other = || self.split_other_label(line.whole).map(|(label, rest)| Labelled::new(label, rest));
            let Some(Labelled { label, text }) = line.labelled.or_else(other) else { break };
            labels.push_str(label);
            labels.push(SEPARATOR);
            line = text.into();
        }
        line.whole
    }

    fn split_other_label<'a>(&mut self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (word, rest) = line.split_at(length_before(line, b' ')?);
        let rest = &rest[1..];
        match word.as_bytes() {
            [b'a'..=b'z' | b'0'..=b'9', .., b':'] if is_host(&word[..word.len() - 1]) => {
                let is_sure = rest.starts_with("[rank") || (has_digit(word) && is_of_a_job(rest));
                self.has_host_labels |= is_sure;
                (is_sure || (self.has_host_labels && has_digit(word))).then_some((word, rest))
            }
            [b'[', digits @ .., b']'] if digits.iter().all(u8::is_ascii_digit) => {
                self.has_number_labels |= is_of_a_job(rest);
                self.has_number_labels.then_some((word, rest))
            }
            _ => of_nccl(word, rest),
        }
    }
}

fn is_host(word: &str) -> bool {
    word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
}

fn has_digit(word: &str) -> bool {
    word.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_of_a_job(text: &str) -> bool {
    let is_of_nccl = || text.split_once(' ').is_some_and(|(word, rest)| of_nccl(word, rest).is_some());
    text.starts_with("Traceback (") || text.starts_with("[rank") || text.contains("] [launch.py:") || is_of_nccl()
}

/// NCCL starts its own lines with `host:pid:thread [device] `. The label is `host:pid`.
fn of_nccl<'a>(word: &'a str, rest: &'a str) -> Option<(&'a str, &'a str)> {
    let (_device, text) = leading_number::<u32>(rest.strip_prefix('[')?)?;
    let text = text.strip_prefix("] ")?;
    let (label, _thread) = word.rsplit_once(':')?;
    if label.contains(':') { Some((label, text)) } else { None }
}

/// A progress bar leaves its line open, and whatever is printed next goes on in it.
pub fn after_progress_bar(line: &str) -> Option<&str> {
    let bar = memchr::memchr_iter(b'|', line.as_bytes()).rev().find(|at| line[..*at].ends_with('%'))?;
    let counts = &line[bar + 1..];
    let (_, rest) = counts.split_once(']')?;
    if rest.trim_ascii().is_empty() { None } else { Some(rest) }
}

/// Takes off the level, time and source that a logging library puts first.
pub fn without_logger(line: &str) -> &str {
    static LOGGER: LazyLock<Regex> = LazyLock::new(|| {
        let vllm = r"ERROR \d\d-\d\d [\d:]+ \[?[\w./-]+:\d+\]";
        let glog = r"\[?[EF]\d{3,8} [\d:.]+ +(\d+ )?[\w./-]+:\d+\]";
        let sglang = r"\[\d{4}-[\d-]+ [\d:]+( [A-Z]+\d+)+\]";
        Regex::new(&format!(r"(?-u)^({vllm}|{glog}|{sglang}) ?")).expect("a valid pattern")
    });
    if !line.starts_with(['E', 'F', '[']) {
        return line;
    }
    &line[LOGGER.find(line.as_bytes()).map_or(0, |prefix| prefix.end())..]
}
