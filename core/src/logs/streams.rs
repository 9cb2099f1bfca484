//! Reads each label's lines as a log of their own: one rank's pass must not undo another's failure.

use compact_str::CompactString;
use foldhash::HashMap;

use super::assembler::{Assembler, Context};
use super::cleaning::Margin;
use super::labels::{Labelled, ProgramLine};
use super::readers::Readers;
use super::test_log::TestLog;
use crate::signs::Sign;

/// This many labels get a stream at their first line. Most large jobs run no tests, so further labels share the spare
/// stream until a runner shows in their lines.
const EAGER_STREAMS: usize = 64;
const MAX_STREAMS: usize = 16_384;

#[derive(Default)]
struct Stream {
    readers: Readers,
    assembler: Assembler,
}

#[derive(Default)]
pub struct Streams {
    unlabelled: Stream,
    margin: Margin,
    labelled: Vec<Stream>,
    by_label: HashMap<CompactString, usize>,
    spare: Stream,
}

/// The part of a line that may hold an error, and who would take that error.
pub struct Said<'a, 'line> {
    pub text: &'line str,
    pub assembler: &'a mut Assembler,
}

impl Streams {
    pub fn unlabelled(&mut self) -> &mut Assembler {
        &mut self.unlabelled.assembler
    }

    fn is_between_runs(&self) -> bool {
        !self.unlabelled.assembler.is_in_session() && !self.unlabelled.readers.took_last_line()
    }

    pub fn without_margin<'line>(&mut self, line: &'line str) -> &'line str {
        if self.is_between_runs() {
            self.margin.look_for_run(line);
        }
        self.margin.strip(line)
    }

    pub fn read<'line>(&mut self, line: ProgramLine<'line>, context: &mut Context) -> Option<Said<'_, 'line>> {
        if let Some(labelled) = line.labelled
            && self.is_between_runs()
        {
            return self.read_labelled(labelled, context);
        }
        let Stream { readers, assembler } = &mut self.unlabelled;
        let text = readers.read(line.whole, assembler, context)?;
        // Within a runner's output, a label is that of a program which a test has started.
        let text = match line.labelled {
            Some(labelled) if labelled.text.len() < text.len() => labelled.text,
            _ => text,
        };
        Some(Said { text, assembler })
    }

    fn read_labelled<'line>(&mut self, line: Labelled<'line>, context: &mut Context) -> Option<Said<'_, 'line>> {
        let Labelled { label, text: line } = line;
        let mut index = self.by_label.get(label).copied();
        if index.is_none() && self.labelled.len() < EAGER_STREAMS {
            index = Some(self.add(label, Stream::default()));
        }
        let Stream { readers, assembler } = index.map_or(&mut self.spare, |index| &mut self.labelled[index]);
        let text = readers.read(line, assembler, context);
        let has_runner = assembler.has_runner();
        if has_runner && index.is_none() && self.labelled.len() < MAX_STREAMS {
            let stream = std::mem::take(&mut self.spare);
            index = Some(self.add(label, stream));
        }
        let stream = match index {
            _ if !has_runner => &mut self.unlabelled,
            Some(index) => &mut self.labelled[index],
            None => &mut self.spare,
        };
        Some(Said { text: text?, assembler: &mut stream.assembler })
    }

    fn add(&mut self, label: &str, mut stream: Stream) -> usize {
        stream.assembler.set_label(label);
        self.by_label.insert(label.into(), self.labelled.len());
        self.labelled.push(stream);
        self.labelled.len() - 1
    }

    fn others(&self) -> impl Iterator<Item = &Assembler> {
        self.labelled.iter().chain([&self.spare]).map(|stream| &stream.assembler)
    }

    pub fn finish(&mut self, context: &mut Context) {
        for stream in self.labelled.iter_mut().chain([&mut self.unlabelled, &mut self.spare]) {
            stream.readers.finish(&mut stream.assembler, context);
        }
    }

    pub fn signs(&self) -> impl Iterator<Item = &Sign> {
        self.others().chain([&self.unlabelled.assembler]).flat_map(Assembler::signs)
    }

    /// With several runners in one log, the advice is for the first that has a failure.
    pub fn leader(&self) -> &Assembler {
        let all = || std::iter::once(&self.unlabelled.assembler).chain(self.others());
        let failed = all().find(|assembler| assembler.has_failures());
        failed.or_else(|| all().find(|assembler| assembler.has_runner())).unwrap_or(&self.unlabelled.assembler)
    }

    pub fn test_log(&self) -> TestLog {
        let mut log = self.unlabelled.assembler.test_log();
        log.runner = self.leader().runner();
        log.place = self.leader().place().map(String::from);
        for assembler in self.others().filter(|assembler| assembler.has_runner()) {
            let mut labelled = assembler.test_log();
            // Another label's summary says nothing of this one's tests.
            labelled.is_unfinished |= labelled.summary_line.is_none() && labelled.failures().is_empty();
            log.absorb(labelled);
        }
        log.settle();
        log
    }
}
