//! Launchers such as srun, mpirun, Ray and Docker Compose put a label before each line of the programs that they start.

use super::envelope;
use crate::text::leading_number;

const LABEL_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct Labelled<'a> {
    pub label: &'a str,
    /// The program's own text, without a time stamp. It may begin with another label.
    pub text: &'a str,
}

impl<'a> Labelled<'a> {
    pub fn new(label: &'a str, rest: &'a str) -> Self {
        Self { label, text: envelope::open(rest).text }
    }
}

pub fn split_label(line: &str) -> Option<Labelled<'_>> {
    let (label, rest) = match line.as_bytes().first()? {
        b' ' | b'0'..=b'9' => of_srun(line),
        b'[' => in_brackets(line),
        b'(' => of_ray(line),
        _ => of_compose(line),
    }?;
    Some(Labelled::new(label, rest.strip_prefix(' ').unwrap_or(rest)))
}

/// A line, with its outermost label taken off once for all its readers.
#[derive(Clone, Copy)]
pub struct ProgramLine<'a> {
    pub whole: &'a str,
    pub labelled: Option<Labelled<'a>>,
}

impl<'a> From<&'a str> for ProgramLine<'a> {
    fn from(whole: &'a str) -> Self {
        Self { whole, labelled: split_label(whole) }
    }
}

/// Up to the first such byte, if that comes soon enough for a label.
pub fn length_before(line: &str, end: u8) -> Option<usize> {
    memchr::memchr(end, &line.as_bytes()[..line.len().min(LABEL_BYTES)])
}

/// `srun --label`, which pads its task numbers.
fn of_srun(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_ascii_start();
    let (_, rest) = leading_number::<u32>(line)?;
    Some((&line[..line.len() - rest.len()], after_separator(rest, ':')?))
}

fn in_brackets(line: &str) -> Option<(&str, &str)> {
    let (label, rest) = line.split_at(length_before(line, b']')? + 1);
    let text = if ["[rank", "[default", "[trainer"].iter().any(|start| label.starts_with(start)) {
        rest.strip_prefix(':')?
    } else if label.starts_with("[pod/") {
        rest
    } else {
        let stream = rest.strip_prefix("<stdout>").or_else(|| rest.strip_prefix("<stderr>"))?;
        stream.strip_prefix(':').unwrap_or(stream)
    };
    Some((label, text))
}

/// `(Worker pid=7, ip=192.0.2.1)`, which vLLM writes too.
fn of_ray(line: &str) -> Option<(&str, &str)> {
    let (label, rest) = line.split_at(length_before(line, b')')? + 1);
    if label.contains("pid=") { Some((label, rest)) } else { None }
}

/// `service-1  | `.
fn of_compose(line: &str) -> Option<(&str, &str)> {
    let (label, rest) = line.split_at(length_before(line, b' ')?);
    let text = after_separator(rest.trim_ascii_start(), '|')?;
    let _replica: u32 = label.rsplit_once(['-', '_'])?.1.parse().ok()?;
    Some((label, text))
}

fn after_separator(text: &str, separator: char) -> Option<&str> {
    text.strip_prefix(separator).filter(|rest| rest.is_empty() || rest.starts_with(' '))
}
