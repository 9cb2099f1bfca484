//! A table of regular expressions, each compiled only when a line comes that could match it.

use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::words::{Word, required_words, searcher};
use crate::catalog;

pub struct Row<T> {
    pub meaning: T,
    pub pattern: &'static str,
    #[cfg(test)]
    pub example: &'static str,
    regex: OnceLock<Regex>,
}

impl<T> Row<T> {
    pub fn regex(&self) -> &Regex {
        self.regex
            .get_or_init(|| RegexBuilder::new(self.pattern).unicode(false).build().expect("a shipped pattern is valid"))
    }

    /// For a line that is known to match. Finding groups is slow, and most patterns have none.
    pub fn groups_of_match<'a>(&self, line: &'a str) -> Groups<'a> {
        Groups(if self.pattern.contains("(?<") { self.regex().captures(line.as_bytes()) } else { None })
    }
}

/// What a pattern's named groups matched.
pub struct Groups<'a>(Option<Captures<'a>>);

impl<'a> Groups<'a> {
    pub fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.0.as_ref()?.name(name)?.as_bytes()).ok()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}

pub struct Patterns<T> {
    rows: Vec<Row<T>>,
    /// Each with the index of the row that needs it.
    words: Vec<(Word, usize)>,
    searcher: OnceLock<AhoCorasick>,
}

impl<T> Patterns<T> {
    /// The table's columns are a meaning, a pattern and an example. A row is left out if `meaning_of` gives it none.
    pub fn new(table: &'static str, meaning_of: impl Fn(&str) -> Option<T>) -> Self {
        let row = |[meaning, pattern, _example]: [&'static str; 3]| {
            Some(Row {
                meaning: meaning_of(meaning)?,
                pattern,
                #[cfg(test)]
                example: _example,
                regex: OnceLock::new(),
            })
        };
        let rows: Vec<Row<T>> = catalog::rows(table).filter_map(row).collect();
        let mut words = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let required = required_words(row.pattern).unwrap_or_else(|| panic!("{} has no fixed word", row.pattern));
            words.extend(required.into_iter().map(|word| (word, index)));
        }
        Self { rows, words, searcher: OnceLock::new() }
    }

    #[cfg(test)]
    pub fn rows(&self) -> &[Row<T>] {
        &self.rows
    }

    /// A line with none of these matches no row.
    pub fn words(&self) -> impl Iterator<Item = Word> {
        self.words.iter().map(|(word, _)| word.clone())
    }

    /// In the table's order.
    pub fn matching(&self, line: &str) -> impl Iterator<Item = &Row<T>> {
        let searcher = self.searcher.get_or_init(|| searcher(self.words.iter().map(|(word, _)| word)));
        let found = searcher.find_overlapping_iter(line);
        let mut candidates: Vec<usize> = found.map(|word| self.words[word.pattern()].1).collect();
        candidates.sort_unstable();
        candidates.dedup();
        candidates.into_iter().map(|index| &self.rows[index]).filter(|row| row.regex().is_match(line.as_bytes()))
    }
}
