//! The forms of time stamp that stand before a line. Each function gives what follows its form.

use crate::byte_set::{ByteSet, DIGITS};

fn after_digits(text: &str, count: std::ops::RangeInclusive<usize>) -> Option<&str> {
    let (digits, rest) = DIGITS.split(text);
    if count.contains(&digits.len()) { Some(rest) } else { None }
}

/// `08:14:02`, with any fraction and zone.
fn after_clock(text: &str) -> Option<&str> {
    static IN_CLOCK: ByteSet = DIGITS.and(":.,+-Z");
    let [b'0'..=b'9', _, b':', _, _, b':', b'0'..=b'9', ..] = text.as_bytes() else { return None };
    Some(IN_CLOCK.split(&text["08:14:0".len()..]).1)
}

/// `2026-03-11T08:14:02.1Z`, `2026-03-11 08:14:02` or `08:14:02`.
pub fn after_time(text: &str) -> Option<&str> {
    match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..] => after_clock(&text[11..]),
        _ => after_clock(text),
    }
}

/// Syslog's `Mar 14 08:14:02`. The month may be in any language.
pub fn after_month_and_time(text: &str) -> Option<&str> {
    let month_end = text.bytes().take(10).position(|byte| byte == b' ')?;
    if month_end == 0 {
        return None;
    }
    let day = text[month_end..].trim_ascii_start();
    after_clock(after_digits(day, 1..=2)?.strip_prefix(' ')?)
}

/// dmesg's `[  12.345678]` or `[ +0.000012]`. Seconds since 1970 have ten digits, and are some program's.
pub fn after_uptime(text: &str) -> Option<&str> {
    let seconds = text.strip_prefix('[')?.trim_ascii_start();
    let fraction = after_digits(seconds.strip_prefix('+').unwrap_or(seconds), 1..=9)?.strip_prefix('.')?;
    after_digits(fraction, 6..=6)?.strip_prefix(']')
}

/// `[Mon Jan  4 10:00:00 2027]`, from `dmesg -T`.
pub fn after_spelled_date(text: &str) -> Option<&str> {
    let [b'[', _, _, _, b' ', ..] = text.as_bytes() else { return None };
    let year = after_month_and_time(&text[5..])?.strip_prefix(' ')?;
    after_digits(year, 4..=4)?.strip_prefix(']')
}

/// `2027-01-04T10:00:00,123456+00:00`, from `dmesg --time-format iso`.
pub fn after_iso_date_of_dmesg(text: &str) -> Option<&str> {
    let bytes = text.as_bytes();
    let has_micros = bytes.get(19) == Some(&b',') && bytes.get(25).is_some_and(u8::is_ascii_digit);
    if has_micros && bytes[10] == b'T' { after_time(text) } else { None }
}

/// `6,1024,5140900,-;`, from /dev/kmsg.
pub fn after_record_header(mut text: &str) -> Option<&str> {
    for _priority_sequence_and_time in 0..3 {
        text = after_digits(text, 1..=20)?.strip_prefix(',')?;
    }
    let (flags, rest) = text.split_once(';')?;
    if flags.contains(' ') { None } else { Some(rest) }
}
