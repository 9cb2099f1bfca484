//! Takes off what terminals, editors and Markdown do to a line.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::runners::Runner;

/// Dropped, not replaced, so that a stray byte does not hide the start of a line.
pub fn without_invalid_bytes(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes)
        .map_or_else(|_| bytes.utf8_chunks().map(|chunk| chunk.valid()).collect(), Cow::Borrowed)
}

pub fn has_controls(text: &str) -> bool {
    // 0xef starts a byte order mark, which joined files have in their middle. 0xa0 ends a no-break space, which text
    // that is copied from a web page has.
    memchr::memchr3(0x1b, 0, 0xef, text.as_bytes()).is_some() || memchr::memchr(0xa0, text.as_bytes()).is_some()
}

pub fn without_controls(mut line: &str) -> Cow<'_, str> {
    if !has_controls(line) {
        return line.into();
    }
    // Buildkite ends its time stamps with a bell, which to a terminal's parser ends nothing.
    while let Some((_, rest)) = line.strip_prefix("\x1b_bk;").and_then(|rest| rest.split_once('\x07')) {
        line = rest;
    }
    let text: String = anstream::adapter::strip_str(line).collect();
    if has_controls(&text) { text.replace(['\u{feff}', '\u{fffd}'], "").replace('\u{a0}', " ") } else { text }.into()
}

/// `| text | |`, as a pasted table of lines has it.
pub fn without_table_bars(line: &str) -> &str {
    let row = line.strip_prefix("| ").and_then(|row| row.trim_end().strip_suffix('|'));
    row.map_or(line, |row| row.strip_suffix("| ").unwrap_or(row).trim_end())
}

/// How far a whole run is indented, as in a Markdown code block or the output of a build tool.
#[derive(Default)]
pub struct Margin(usize);

impl Margin {
    /// Only for lines between runs. Within a run, an indented banner is the output of one of its tests.
    pub fn look_for_run(&mut self, line: &str) {
        let text = line.trim_ascii_start();
        if text.len() < line.len() && Runner::all().any(|runner| runner.opens_run(text)) {
            self.0 = line.len() - text.len();
        }
    }

    pub fn strip<'a>(&mut self, line: &'a str) -> &'a str {
        let indent = line.bytes().take(self.0).take_while(u8::is_ascii_whitespace).count();
        if indent < self.0 && indent < line.len() {
            self.0 = 0;
            return line;
        }
        &line[indent..]
    }
}

pub fn shows_windows(bytes: &[u8]) -> bool {
    static WINDOWS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)[C-E]:\\[A-Za-z]|platform win32|w64-mingw|\.exe\)").expect("a valid pattern")
    });
    WINDOWS.is_match(bytes)
}
