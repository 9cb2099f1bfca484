//! Takes off what CI systems, syslog and Markdown put before a line, and tells who wrote it.

use super::stamps::{
    after_iso_date_of_dmesg, after_month_and_time, after_record_header, after_spelled_date, after_time, after_uptime,
};
use crate::byte_set::{ByteSet, DIGITS, LETTERS_AND_DIGITS};
use crate::jobs::Writer;
use crate::text::{clipped, first_word};

pub const HOST_BYTES: usize = 128;

pub struct Opened<'a> {
    pub writer: Writer,
    pub text: &'a str,
}

pub fn open(line: &str) -> Opened<'_> {
    let mut text = line;
    let mut writer = Writer::Program;
    loop {
        if let Some(message) = after_kernel_prefix(text) {
            return Opened { writer: Writer::Kernel, text: message.trim_ascii() };
        }
        if let Some(rest) = after_stamp(text) {
            text = rest;
            match split_syslog_header(text) {
                Some(("kernel", message)) => {
                    return Opened {
                        writer: Writer::Kernel,
                        text: after_uptime(message).unwrap_or(message).trim_ascii(),
                    };
                }
                Some((_service, message)) => {
                    writer = Writer::Service;
                    text = message;
                }
                None => {}
            }
        } else if let Some(rest) = after_marker(text) {
            text = rest;
        } else {
            return Opened { writer, text: text.trim_ascii_end() };
        }
    }
}

/// The machine that syslog or the journal names before a message.
pub fn host_of(line: &str) -> Option<String> {
    let text = after_stamp(line)?;
    split_syslog_header(text).map(|_| clipped(first_word(text), HOST_BYTES))
}

fn after_kernel_prefix(text: &str) -> Option<&str> {
    match text.as_bytes() {
        [b'[', ..] => after_uptime(text).or_else(|| after_spelled_date(text)),
        [b'0'..=b'9', ..] => after_iso_date_of_dmesg(text).or_else(|| after_record_header(text)),
        [b'<', b'0'..=b'7', b'>', ..] => after_uptime(&text[3..]),
        // `dmesg -x` puts "kern  :info  : " first.
        [b'k', b'e', b'r', b'n', b' ' | b':', ..] => after_uptime(&text[text.find('[')?..]),
        _ => text.strip_prefix("kernel: "),
    }
}

/// What follows a time stamp and its space.
fn after_stamp(text: &str) -> Option<&str> {
    let rest = match text.as_bytes().first()? {
        b'0'..=b'9' => after_time(text)?,
        b'[' => after_time(&text[1..])?.strip_prefix(']')?,
        _ => after_month_and_time(text).or_else(|| after_job_and_step(text))?,
    };
    if rest.is_empty() {
        return Some(rest);
    }
    Some(without_stream_name(rest.strip_prefix(' ')?))
}

/// `gh run view --log` puts the job and the step before the time.
fn after_job_and_step(text: &str) -> Option<&str> {
    after_time(&text[memchr::memchr_iter(b'\t', text.as_bytes()).nth(1)? + 1..])
}

/// Kubernetes' log files name the stream after the time, and so does GitLab, as in "01O " or "01E+".
fn without_stream_name(text: &str) -> &str {
    if let Some(rest) = text.strip_prefix("stdout F").or_else(|| text.strip_prefix("stderr F")) {
        return rest.strip_prefix(' ').unwrap_or(rest);
    }
    match text.as_bytes() {
        [b'0'..=b'9', b'0'..=b'9', b'O' | b'E', b' ' | b'+', ..] => &text[4..],
        _ => text,
    }
}

/// The program and the message in `host kernel: message` or `host name[pid]: message`.
fn split_syslog_header(text: &str) -> Option<(&str, &str)> {
    static IN_NAME: ByteSet = LETTERS_AND_DIGITS.and(".-_/@");
    let (host, after_host) = IN_NAME.split(text);
    let (program, mut rest) = IN_NAME.split(after_host.strip_prefix(' ')?);
    if host.is_empty() || program.is_empty() {
        return None;
    }
    if program != "kernel" {
        rest = DIGITS.split(rest.strip_prefix('[')?).1.strip_prefix(']')?;
    }
    let message = rest.strip_prefix(':')?;
    Some((program, message.strip_prefix(' ').unwrap_or(message)))
}

/// What follows a prefix that holds no date.
fn after_marker(text: &str) -> Option<&str> {
    match text.as_bytes().first()? {
        b'>' => Some(text[1..].strip_prefix(' ').unwrap_or(&text[1..])),
        b'[' => after_teamcity_prefix(text),
        b'#' => text.strip_prefix("##[error]").or_else(|| after_build_step(text)),
        _ => None,
    }
}

/// `[08:14:02]W:`, a tab for each level of nesting, and ` [Step 1/2] `.
fn after_teamcity_prefix(line: &str) -> Option<&str> {
    let [b'[', _, _, b':', _, _, b':', _, _, b']', _, b':', b'\t', ..] = line.as_bytes() else { return None };
    let (_block, rest) = line[12..].trim_start_matches('\t').strip_prefix(" [")?.split_once(']')?;
    Some(rest.strip_prefix(' ').unwrap_or(rest))
}

/// `#12 3.45 text`, from a Docker build.
fn after_build_step(line: &str) -> Option<&str> {
    let mut parts = line[1..].splitn(3, ' ');
    let _step: u32 = parts.next()?.parse().ok()?;
    let _seconds: f32 = parts.next()?.parse().ok()?;
    Some(parts.next().unwrap_or(""))
}
