//! Text from users and logs, made fit to keep and to show.

use std::borrow::Cow;

use crate::byte_set::DIGITS;

/// Escapes what a terminal would act on or what would reorder the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// At most `bytes` of the text, with an ellipsis where it was cut.
pub fn clipped(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}

/// The words as one line that a POSIX shell splits back into them.
pub fn shell_line<S: AsRef<str>>(words: &[S]) -> String {
    let quoted = words.iter().map(|word| {
        let word = word.as_ref();
        // shlex also quotes `=`, `,` and `%`, which makes ordinary commands hard to read.
        let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=,%./:@+".contains(c));
        if plain { word.into() } else { shlex::try_quote(word).unwrap_or_default() }
    });
    quoted.collect::<Vec<Cow<str>>>().join(" ")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// "1 test", "2 tests".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "a, b, c and 4 more".
pub fn listed<S: std::borrow::Borrow<str>>(names: &[S], at_most: usize) -> String {
    let shown = names[..names.len().min(at_most)].join(", ");
    if names.len() > at_most { format!("{shown} and {} more", names.len() - at_most) } else { shown }
}

pub fn size(bytes: u64) -> String {
    const KIB: u64 = 1 << 10;
    const MIB: u64 = 1 << 20;
    const GIB: u64 = 1 << 30;
    let in_units_of = |unit: u64| bytes as f64 / unit as f64;
    match bytes {
        ..KIB => format!("{bytes} B"),
        KIB..MIB => format!("{:.0} KiB", in_units_of(KIB)),
        MIB..GIB => format!("{:.0} MiB", in_units_of(MIB)),
        GIB.. => format!("{:.1} GiB", in_units_of(GIB)),
    }
}

/// The decimal number that the text starts with, and what follows it.
#[inline]
pub(crate) fn leading_number<T: std::str::FromStr>(text: &str) -> Option<(T, &str)> {
    let (digits, rest) = DIGITS.split(text);
    if digits.is_empty() { None } else { Some((digits.parse().ok()?, rest)) }
}

/// The text between the first `open` and the next `close`.
pub(crate) fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

/// Up to the first space.
pub fn first_word(text: &str) -> &str {
    &text[..text.bytes().position(|byte| byte == b' ').unwrap_or(text.len())]
}
