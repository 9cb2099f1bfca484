//! Takes each clean line to the readers that it concerns.

use std::sync::LazyLock;

use super::assembler::{Assembler, Context};
use super::cleaning::{without_controls, without_table_bars};
use super::envelope::{self, Opened};
use super::job::{JobLine, JobReader, Scope, after_progress_bar, fact_words, without_logger};
use super::kernel::{KernelLine, KernelReader};
use super::labels::ProgramLine;
use super::own_summary::OwnSummaries;
use super::records;
use super::streams::{Said, Streams};
use crate::jobs::Writer;
use crate::kernel::FaultLine;
use crate::signs::{Gate, Mention, Sign, sign_words, word};

/// Admits the few lines that may tell of an error or of a job.
pub static GATE: LazyLock<Gate> = LazyLock::new(|| {
    let of_errors = sign_words().chain(KernelReader::WORDS.map(|text| word(text.as_bytes())));
    Gate::new(of_errors, fact_words())
});

/// Gets each kernel fault line, repeated or not, with its line number.
pub type OnFault<'a> = &'a mut dyn FnMut(u64, &FaultLine);

#[derive(Default)]
pub struct Content {
    pub context: Context,
    pub streams: Streams,
    pub kernel: KernelReader,
    pub job: JobReader,
    pub own_summaries: OwnSummaries,
    pub kernel_lines: u64,
    pub service_lines: u64,
    pub program_lines: u64,
}

impl Content {
    pub fn read(&mut self, number: u64, line: &str, on_fault: OnFault) {
        self.context.line = number;
        let line = without_table_bars(line);
        let opened = envelope::open(line);
        if records::is_record(opened.text) {
            self.read_record(line, opened, on_fault);
        } else {
            self.read_text(line, opened, on_fault);
        }
    }

    fn read_record(&mut self, line: &str, Opened { writer, text }: Opened, on_fault: OnFault) {
        let writer = if writer == Writer::Program { records::writer_of(text) } else { writer };
        let is_worth_parsing =
            writer != Writer::Kernel && (records::wraps_plain_output(text) || GATE.topics(text).is_any());
        let Some(message) = is_worth_parsing.then(|| records::message_of(text)).flatten() else {
            return self.read_text(line, Opened { writer, text }, on_fault);
        };
        for inner in message.lines().flat_map(|line| line.split_terminator('\r')).map(without_controls) {
            let opened = envelope::open(&inner);
            let writer = if opened.writer == Writer::Program { writer } else { opened.writer };
            self.read_text(&inner, Opened { writer, ..opened }, on_fault);
        }
    }

    fn read_text(&mut self, line: &str, Opened { writer, text }: Opened, on_fault: OnFault) {
        match writer {
            Writer::Kernel => self.kernel_lines += 1,
            Writer::Service => self.service_lines += 1,
            Writer::Program => self.program_lines += u64::from(!text.is_empty()),
        }
        if writer == Writer::Kernel {
            return self.read_kernel_line(line, text, on_fault);
        }
        let number = self.context.line;
        if self.own_summaries.read(number, text) {
            return;
        }
        if !text.is_empty() {
            self.job.remember(line);
        }
        let text = ProgramLine::from(self.streams.without_margin(text));
        let said = self.streams.read(text, &mut self.context);
        if self.context.summary_line == number {
            self.job.meet(number, writer, text);
            self.job.tests_ended();
        }
        let Some(Said { text: said, assembler }) = said else { return };
        // Each has taken something off the line's start.
        let text = std::cmp::min_by_key(said, self.job.meet(number, writer, text), |text| text.len());

        // A whole system's log has every program's exceptions and crashes, which need have nothing to do with a GPU.
        let is_of_the_system = writer == Writer::Service && self.kernel_lines > 0;
        let awaited = self.job.awaits_line();
        if awaited && self.job.is_source(without_logger(text)) {
            return;
        }
        let topics = GATE.topics(text);
        if !(topics.error || awaited || (topics.job && !is_of_the_system)) {
            return;
        }
        if topics.error && self.kernel.read(number, line, on_fault) == KernelLine::Fault {
            return;
        }
        let text =
            without_logger(after_progress_bar(text).map_or(text, |rest| self.job.meet(number, writer, rest.into())));
        let mention = if topics.error { Mention::find(text) } else { None };
        let scope = if is_of_the_system {
            Scope::LastingCauses
        } else if assembler.belongs_to_a_test() {
            Scope::OutsideEnds
        } else {
            Scope::Everything
        };
        let line = JobLine { number, whole: line, text, mention, scope };
        note(assembler, &line);
        if let Some(sign) = self.job.read(&line) {
            assembler.note(sign);
        }
    }

    fn read_kernel_line(&mut self, line: &str, text: &str, on_fault: OnFault) {
        let number = self.context.line;
        if !GATE.topics(text).error || self.kernel.read(number, line, on_fault) == KernelLine::Fault {
            return;
        }
        self.job.meet_kernel(number);
        let line = JobLine { number, whole: line, text, mention: Mention::find(text), scope: Scope::LastingCauses };
        note(self.streams.unlabelled(), &line);
        self.job.read(&line);
    }
}

fn note(assembler: &mut Assembler, line: &JobLine) {
    if let Some(cause) = line.error() {
        assembler.note(Sign::new(cause, line.number, line.text));
    }
}
