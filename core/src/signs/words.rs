//! Derives from a pattern the words that a line must hold to match it. Searching for words is far quicker than
//! trying every pattern, and almost no line has one.

use aho_corasick::AhoCorasick;
use regex_syntax::hir::{Hir, HirKind};

/// A longer word is hardly any rarer, and makes the searcher slower to build.
const WORD_BYTES: usize = 14;

/// In lower case. A search for words ignores case.
pub type Word = Vec<u8>;

pub fn word(text: &[u8]) -> Word {
    text[..text.len().min(WORD_BYTES)].to_ascii_lowercase()
}

/// Every match of the pattern holds one of these. Nothing if there are no such words.
pub fn required_words(pattern: &str) -> Option<Vec<Word>> {
    let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build();
    required_in(&parser.parse(pattern.trim_start_matches("(?i)")).expect("a shipped pattern is valid"))
}

fn required_in(pattern: &Hir) -> Option<Vec<Word>> {
    match pattern.kind() {
        HirKind::Literal(literal) => Some(vec![word(&literal.0)]),
        HirKind::Capture(group) => required_in(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required_in(&repeated.sub),
        HirKind::Alternation(choices) => Some(choices.iter().map(required_in).collect::<Option<Vec<_>>>()?.concat()),
        // Any part will do, so take the one whose shortest word is the longest.
        HirKind::Concat(parts) => {
            parts.iter().filter_map(required_in).max_by_key(|words| words.iter().map(Vec::len).min())
        }
        _ => None,
    }
}

pub fn searcher<'a>(words: impl IntoIterator<Item = &'a Word>) -> AhoCorasick {
    AhoCorasick::builder().ascii_case_insensitive(true).build(words).expect("the words are few")
}
