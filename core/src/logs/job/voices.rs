//! The voices of the launch that is being read.

use std::sync::LazyLock;

use compact_str::CompactString;
use foldhash::{HashMap, HashMapExt};
use regex::bytes::Regex;

use super::origin::Origin;
use super::prefixes::SEPARATOR;
use crate::catalog::ErrorClass;
use crate::jobs::{Process, Trouble, Voicing, Writer};

/// A rank has up to three: its own lines, NCCL's, and its launcher's word. Further ones count as unlabelled.
const MAX_VOICES: usize = 200_000;
/// A program that prints this many lines of progress after an error has got past it.
const STEPS_PAST_AN_ERROR: u64 = 3;
/// How many lines after an error are searched for progress.
const PROGRESS_WITHIN: u64 = 2000;
/// How many lines an exception's message may go on for.
const MESSAGE_LINES: u64 = 4;

pub const UNLABELLED: usize = 0;
const KERNEL: usize = 1;
const SERVICES: usize = 2;

/// What a voice's next lines will be.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Expecting {
    #[default]
    Anything,
    Traceback {
        indent: usize,
    },
    NcclReason,
    /// torchrun's closing list, whose current entry is about `subject`.
    Summary {
        subject: Option<usize>,
        part: SummaryPart,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum SummaryPart {
    Others,
    RootCause,
}

#[derive(Default)]
pub struct Voice {
    pub origin: Origin,
    pub process: Process,
    pub expecting: Expecting,
    /// Its next exception is one that Python ignores.
    pub is_in_aside: bool,
    pub lines: u64,
    /// Its rank in the largest NCCL communicator that it joined, and that one's size.
    pub communicator: Option<(u32, u32)>,
    /// The count of steps when its trouble last showed.
    steps_at_trouble: u64,
}

/// Counts the lines that show work going on.
#[derive(Default)]
pub struct Progress {
    pub steps: u64,
    steps_wanted: u64,
    until_line: u64,
    last_bar: String,
}

impl Progress {
    pub fn watch_from(&mut self, line: u64) {
        self.steps_wanted = self.steps + STEPS_PAST_AN_ERROR;
        self.until_line = line + PROGRESS_WITHIN;
    }

    pub fn read(&mut self, line: u64, text: &str) {
        static STEP: LazyLock<Regex> = LazyLock::new(|| {
            let counter = r#"\b(loss|step|iter|iteration|epoch|batch|throughput)['"]?[ :=\[]+\d"#;
            Regex::new(&format!(r#"(?i-u){counter}|\d ?(it/s|s/it|tokens/s|m?s/step)|HTTP/1\.1" 200|\| 200 \|"#))
                .expect("a valid pattern")
        });
        let is_wanted = self.steps < self.steps_wanted && line < self.until_line;
        let is_source = text.starts_with("    ");
        if !is_wanted || is_source || !STEP.is_match(text.as_bytes()) {
            return;
        }
        // Each rank draws its progress bar once more as it dies.
        if let Some((bar, _times)) = text.rsplit_once('[').filter(|(bar, _)| bar.contains("%|")) {
            if bar == self.last_bar {
                return;
            }
            bar.clone_into(&mut self.last_bar);
        }
        self.steps += 1;
    }

    pub fn note_success(&mut self) {
        self.steps += STEPS_PAST_AN_ERROR;
    }

    pub fn went_on_since(&self, steps: u64) -> bool {
        self.steps >= steps + STEPS_PAST_AN_ERROR
    }
}

pub struct Voices {
    pub all: Vec<Voice>,
    pub progress: Progress,
    /// How many errors have been noted.
    pub notes: u64,
    /// Short labels lie in the table itself, which saves a wait for memory on each line of a large job.
    by_labels: HashMap<CompactString, usize>,
    by_origin: HashMap<Origin, usize>,
}

impl Default for Voices {
    fn default() -> Self {
        let voice = |writer| Voice { process: Process { writer, ..Process::default() }, ..Voice::default() };
        Self {
            all: [Writer::Program, Writer::Kernel, Writer::Service].map(voice).into(),
            progress: Progress::default(),
            notes: 0,
            by_labels: HashMap::new(),
            by_origin: HashMap::new(),
        }
    }
}

impl Voices {
    pub fn with_labels(&mut self, writer: Writer, labels: &str) -> usize {
        if labels.is_empty() {
            return match writer {
                Writer::Kernel => KERNEL,
                Writer::Service => SERVICES,
                Writer::Program => UNLABELLED,
            };
        }
        if let Some(index) = self.by_labels.get(labels) {
            return *index;
        }
        let Some(index) = self.add(Origin::of_labels(labels.split(SEPARATOR))) else { return UNLABELLED };
        self.by_labels.insert(labels.into(), index);
        index
    }

    /// The voice for what others say of this process.
    pub fn about(&mut self, origin: Origin) -> usize {
        if let Some(index) = self.by_origin.get(&origin) {
            return *index;
        }
        let Some(index) = self.add(origin.clone()) else { return UNLABELLED };
        self.by_origin.insert(origin, index);
        index
    }

    pub fn add(&mut self, origin: Origin) -> Option<usize> {
        if self.all.len() == MAX_VOICES {
            return None;
        }
        self.all.push(Voice { origin, ..Voice::default() });
        Some(self.all.len() - 1)
    }

    pub fn note(&mut self, index: usize, mut trouble: Trouble) {
        self.notes += 1;
        self.progress.watch_from(trouble.place.line);
        let voice = &mut self.all[index];
        if let Some(known) = &mut voice.process.trouble {
            known.work_went_on = self.progress.went_on_since(voice.steps_at_trouble);
            // Where ranks share a voice, the one that died is not the one that missed it.
            let tells_who_left = voice.origin.rank.is_none()
                && known.cause().is("peer-gone")
                && trouble.is_bare_death()
                && !trouble.sign.is_abort();
            if !known.gives_way_to(&trouble) && !tells_who_left {
                if known.cause() == trouble.cause() {
                    voice.steps_at_trouble = self.progress.steps;
                    if known.voicing == Voicing::Printed {
                        known.voicing = trouble.voicing;
                    }
                }
                return;
            }
            let continues_its_message = trouble.place.line <= known.place.line + MESSAGE_LINES;
            if continues_its_message && trouble.voicing == Voicing::Printed {
                trouble.voicing = known.voicing;
            }
        }
        voice.steps_at_trouble = self.progress.steps;
        voice.process.trouble = Some(trouble);
    }

    /// A test run has reached its summary, and has dealt with what was printed during it.
    pub fn forget_troubles(&mut self, labels: &str) {
        let index = self.by_labels.get(labels).copied().unwrap_or(UNLABELLED);
        self.all[index].process.trouble = None;
    }

    pub fn process_of(&self, voice: &Voice) -> Process {
        let mut process = voice.process.clone();
        if let Some(trouble) = &mut process.trouble {
            let is_final = trouble.cause().is_of(ErrorClass::Stopped);
            trouble.work_went_on = !is_final && self.progress.went_on_since(voice.steps_at_trouble);
        }
        process
    }
}
