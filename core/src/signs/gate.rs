//! The search for words that every line of a log goes through.
//!
//! An automaton takes a step for each byte, and each step waits for the one before it. This looks up four bytes at
//! every second place in a small table instead, and compares whole words only where the table says that one may begin.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt};

use super::words::Word;

const PIECE_BYTES: usize = 4;
const STRIDE: usize = 2;
/// Wherever so many bytes stand, one of their two pieces is looked up. No word may be shorter.
const PART_BYTES: usize = PIECE_BYTES + STRIDE - 1;
/// As bits, this many fit the processor's first cache, and about one in 300 is set.
const SLOTS: usize = 1 << 18;

/// What a line may tell of.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Topics {
    pub error: bool,
    pub job: bool,
}

impl Topics {
    pub fn is_any(self) -> bool {
        self.error || self.job
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Error,
    Job,
}

struct Candidate {
    word: Word,
    /// Where in the word the piece begins.
    offset: usize,
    topic: Topic,
}

/// Tells which kinds of word a line holds.
pub struct Gate {
    /// A bit for each slot that has candidates.
    occupied: Box<[u64; SLOTS / 64]>,
    candidates: HashMap<usize, Vec<Candidate>>,
}

impl Gate {
    pub fn new(of_errors: impl IntoIterator<Item = Word>, of_jobs: impl IntoIterator<Item = Word>) -> Self {
        let of_errors = of_errors.into_iter().map(|word| (word, Topic::Error));
        let words: BTreeSet<_> = of_errors.chain(of_jobs.into_iter().map(|word| (word, Topic::Job))).collect();
        let mut gate = Self { occupied: Box::new([0; SLOTS / 64]), candidates: HashMap::new() };
        for (word, topic) in words {
            let start = start_of_rarest_part(&word);
            for (offset, piece) in word.array_windows().enumerate().skip(start).take(STRIDE) {
                let slot = slot_of(piece);
                gate.occupied[slot / 64] |= 1 << (slot % 64);
                gate.candidates.entry(slot).or_default().push(Candidate { word: word.clone(), offset, topic });
            }
        }
        gate
    }

    pub fn topics(&self, line: &str) -> Topics {
        let mut topics = Topics::default();
        let mut rest = line.as_bytes();
        while let Some(piece) = rest.first_chunk() {
            let slot = slot_of(piece);
            if self.occupied[slot / 64] & (1 << (slot % 64)) != 0 {
                self.compare_words(slot, line.as_bytes(), line.len() - rest.len(), &mut topics);
            }
            rest = &rest[STRIDE..];
        }
        topics
    }

    #[cold]
    fn compare_words(&self, slot: usize, line: &[u8], at: usize, topics: &mut Topics) {
        for Candidate { word, offset, topic } in &self.candidates[&slot] {
            let text = at.checked_sub(*offset).and_then(|start| line.get(start..start + word.len()));
            if text.is_some_and(|text| text.eq_ignore_ascii_case(word)) {
                match topic {
                    Topic::Error => topics.error = true,
                    Topic::Job => topics.job = true,
                }
            }
        }
    }
}

/// Parts of ordinary words, such as "memor", would pass for candidates in most lines. A part that spans two words,
/// or has rare letters, seldom does.
fn start_of_rarest_part(word: &[u8]) -> usize {
    const COMMONEST_FIRST: &[u8] = b"etaoinsrlcdumphgfbywvkxjqz";
    let rarity = |part: &[u8; PART_BYTES]| {
        let spans_words = !part[PART_BYTES / 2].is_ascii_alphabetic();
        let ranks = part.iter().filter_map(|byte| COMMONEST_FIRST.iter().position(|letter| letter == byte));
        (spans_words, ranks.sum::<usize>())
    };
    let rarest = word.array_windows().enumerate().max_by_key(|(_, part)| rarity(part));
    rarest.unwrap_or_else(|| panic!("a pattern needs a longer fixed word than \"{}\"", word.escape_ascii())).0
}

/// Fibonacci hashing, of the piece in lower case.
fn slot_of(piece: &[u8; PIECE_BYTES]) -> usize {
    const LOWER_CASE: u32 = 0x2020_2020;
    const GOLDEN_RATIO: u32 = 0x9e37_79b1;
    ((u32::from_le_bytes(*piece) | LOWER_CASE).wrapping_mul(GOLDEN_RATIO) >> (u32::BITS - SLOTS.ilog2())) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signs::{sign_words, word};

    #[test]
    fn a_word_is_found_wherever_it_stands() {
        let gate = Gate::new([word(b"fault")], [word(b"rank [")]);
        for (before, after) in (0..9).flat_map(|before| (0..9).map(move |after| (before, after))) {
            let topics = |word: &str| gate.topics(&format!("{}{word}{}", ".".repeat(before), ".".repeat(after)));
            assert!(topics("FaULt") == Topics { error: true, job: false }, "{before} {after}");
            assert!(topics("Rank [") == Topics { error: false, job: true }, "{before} {after}");
            assert!(!topics("faul").is_any() && !topics("ault").is_any() && !topics("rank {").is_any());
        }
    }

    #[test]
    fn it_agrees_with_a_plain_search() {
        let words: Vec<Word> = sign_words().collect();
        let gate = Gate::new(words.clone(), []);
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..3000 {
            let mut line = Vec::new();
            for _ in 0..3 {
                let word = &words[random.usize(..words.len())];
                line.extend(&word[random.usize(..2)..word.len() - random.usize(..2)]);
            }
            let has_word = words.iter().any(|word| line.windows(word.len()).any(|text| text == word));
            let line = String::from_utf8_lossy(&line).to_ascii_uppercase();
            assert_eq!(gate.topics(&line).error, has_word, "{line}");
        }
    }
}
