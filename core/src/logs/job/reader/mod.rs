//! Takes each line of a log to its voice, and acts on what it tells.

mod errors;
mod launchers;

use std::collections::HashSet;

use super::clock::{RecentLines, time_in};
use super::facts::{FACTS, Fact};
use super::identities::{self, Setting};
use super::launches::{Beginning, Launches};
use super::origin::Origin;
use super::prefixes::Prefixes;
use super::summary;
use super::voices::{Expecting, Voices};
use crate::catalog::ErrorClass;
use crate::jobs::{JobLog, Launch, Place, Remark, Voicing, Writer};
use crate::logs::envelope::host_of;
use crate::logs::labels::ProgramLine;
use crate::signs::{Cause, Mention, Sign, TEXT_BYTES};
use crate::text::{clipped, leading_number};

/// A warning with this many lines after it did not end the program.
const LINES_PAST_A_WARNING: u64 = 60;
/// How many of a log's errors get the time of an earlier line. A file for each rank has no more.
const FIRST_ERRORS: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    /// The line is a test's, so only an end that comes from outside is the job's.
    OutsideEnds,
    /// The line is in a whole system's log, among the crashes and exceptions of every program.
    LastingCauses,
}

/// A line that holds a word of interest, or that its voice was waiting for.
pub struct JobLine<'a> {
    pub number: u64,
    /// With its time stamps and labels.
    pub whole: &'a str,
    pub text: &'a str,
    pub mention: Option<Mention>,
    pub scope: Scope,
}

impl JobLine<'_> {
    pub fn error(&self) -> Option<Cause> {
        let Some(Mention::Error(cause)) = self.mention else { return None };
        // The kernel names the library of a crash, and signs.tsv takes only those of the GPU.
        let is_any_programs_end = (cause == Cause::Crash && !self.text.contains("segfault at")) || cause.is("killed");
        if self.scope == Scope::LastingCauses && is_any_programs_end { None } else { Some(cause) }
    }
}

#[derive(Default)]
pub struct JobReader {
    file: Origin,
    attempt: Option<u32>,
    prefixes: Prefixes,
    recent: RecentLines,
    /// Those of the line that is being read, and its voice.
    labels: String,
    speaker: usize,
    line: u64,
    current: Current,
    launches: Launches,
}

/// The launch that is being read.
#[derive(Default)]
struct Current {
    /// All but the processes, which are made from the voices at the end.
    launch: Launch,
    voices: Voices,
    beginning: Beginning,
    tasks_are_launchers: bool,
    closed_pids: HashSet<u32>,
    /// The count of steps when a launcher said that it had ended.
    steps_at_end: Option<u64>,
    steps_at_warning: u64,
    /// Once the launch is over, a rank's exception may be the next one's.
    next_beginning: Option<Beginning>,
}

impl JobReader {
    pub fn set_path(&mut self, path: &str) {
        self.file = Origin::of_path(path);
        self.attempt = path.rsplit_once("attempt_").and_then(|(_, rest)| leading_number(rest)).map(|(it, _)| it);
    }

    /// Takes every line of a program, for the times in them.
    pub fn remember(&mut self, whole_line: &str) {
        self.recent.push(whole_line);
    }

    /// Takes every line that is not a test runner's own, and returns it without its labels.
    pub fn meet<'a>(&mut self, number: u64, writer: Writer, line: ProgramLine<'a>) -> &'a str {
        self.labels.clear();
        self.line = number;
        let text = self.prefixes.strip(line, &mut self.labels);
        if !text.is_empty() {
            let progress = &mut self.current.voices.progress;
            progress.read(number, text);
            if self.current.steps_at_end.is_some_and(|steps| progress.went_on_since(steps)) {
                self.begin_launch(Beginning::Inferred);
            }
        }
        self.find_speaker(writer);
        text
    }

    /// Takes a line of the kernel's, which has no labels and shows no progress.
    pub fn meet_kernel(&mut self, number: u64) {
        self.labels.clear();
        self.line = number;
        self.find_speaker(Writer::Kernel);
    }

    fn find_speaker(&mut self, writer: Writer) {
        self.speaker = self.current.voices.with_labels(writer, &self.labels);
        self.current.voices.all[self.speaker].lines += 1;
    }

    /// Whether `read` needs this line, whatever its words.
    pub fn awaits_line(&self) -> bool {
        self.current.voices.all[self.speaker].expecting != Expecting::Anything
    }

    /// Whether the line is a frame or its source, within a traceback.
    pub fn is_source(&self, text: &str) -> bool {
        let Expecting::Traceback { indent } = self.current.voices.all[self.speaker].expecting else { return false };
        // Other processes' lines can come between, such as those of a C++ exception.
        indent_of(text) > indent && !text.trim_ascii_start().starts_with("what():")
    }

    pub fn tests_ended(&mut self) {
        self.current.voices.forget_troubles(&self.labels);
        self.current.launch.warning = None;
    }

    /// Returns a sign that only the job's timing shows.
    pub fn read(&mut self, line: &JobLine) -> Option<Sign> {
        if line.scope == Scope::LastingCauses {
            self.read_system_line(line);
            return None;
        }
        let facts: Vec<_> = FACTS.matching(line.text).collect();
        let ending = facts.iter().map(|row| row.meaning).find(|it| it.cause().is_some() || *it == Fact::Relay);
        if let Some(stop) = ending.filter(|fact| fact.is_stop()) {
            return self.note_stop(stop, line);
        }
        if line.scope == Scope::OutsideEnds {
            if let Some(cause) = line.error()
                && (cause.is("silence") || cause.is_of(ErrorClass::HostMemory))
            {
                self.note(self.speaker, cause, line, Voicing::Printed);
            }
            return None;
        }

        if let Some(beginning) = self.current.next_beginning
            && self.labels.contains("[rank")
            && (ending.is_some() || line.mention.is_some() || line.text.starts_with("Traceback"))
        {
            self.begin_launch(beginning);
        }
        let ends_traceback = self.take_awaited(line.text);
        let mut subjects = vec![self.speaker];
        let place = Place { line: line.number, ..Place::default() };
        if let Some(subject) = summary::read(&mut self.current.voices, self.speaker, line.text, place) {
            subjects = vec![subject];
        }
        for row in &facts {
            self.take_fact(row.meaning, &row.groups_of_match(line.text), line, &mut subjects);
        }
        let ending = ending.or(ends_traceback.then_some(Fact::Exception));
        for subject in subjects {
            self.take_error(subject, line, ending);
        }
        None
    }

    fn read_system_line(&mut self, line: &JobLine) {
        if let Some(cause) = line.error() {
            self.note(self.speaker, cause, line, Voicing::Printed);
            let voice = &mut self.current.voices.all[self.speaker];
            if voice.process.trouble.as_ref().is_some_and(|kept| kept.place.line == line.number) {
                voice.origin.host = host_of(line.whole);
            }
        } else if line.text.starts_with("NVRM: ") && FACTS.matching(line.text).any(|it| it.meaning == Fact::Complaint) {
            self.note_complaint(line);
        }
    }

    fn note_complaint(&mut self, line: &JobLine) {
        let place = Place { line: line.number, ..Place::default() };
        self.current.launch.last_complaint = Some(Remark { place, text: clipped(line.text.trim(), TEXT_BYTES) });
    }

    /// Returns whether the line is the exception that ends a traceback.
    fn take_awaited(&mut self, text: &str) -> bool {
        let voice = &mut self.current.voices.all[self.speaker];
        match voice.expecting {
            Expecting::NcclReason => {
                voice.expecting = Expecting::Anything;
                if !text.trim().is_empty() {
                    voice.process.nccl_error.get_or_insert_with(|| clipped(text.trim(), TEXT_BYTES));
                }
                false
            }
            Expecting::Traceback { .. } if !text.is_empty() => {
                voice.expecting = Expecting::Anything;
                names_an_exception(text)
            }
            _ => false,
        }
    }

    fn place_of(&self, line: &JobLine) -> Place {
        let time = time_in(&line.whole.as_bytes()[..line.whole.len().min(TEXT_BYTES)]);
        let is_early = self.current.voices.notes < FIRST_ERRORS;
        let time_before = if time.is_none() && is_early { self.recent.last_time() } else { None };
        Place { log: 0, line: line.number, time, time_before }
    }

    fn note_end(&mut self) {
        self.current.voices.progress.watch_from(self.line);
        self.current.steps_at_end = Some(self.current.voices.progress.steps);
    }

    fn begin_launch(&mut self, beginning: Beginning) {
        self.launches.add(self.launch(), self.current.beginning);
        let launch = Launch { start: Place { line: self.line, ..Place::default() }, ..Launch::default() };
        self.current = Current { launch, beginning, ..Current::default() };
        self.speaker = self.current.voices.with_labels(Writer::Program, &self.labels);
    }

    fn launch(&self) -> Launch {
        let Current { voices, tasks_are_launchers, closed_pids, .. } = &self.current;
        let mut launch = self.current.launch.clone();
        let setting = Setting {
            world_size: launch.world_size,
            tasks_are_launchers: *tasks_are_launchers,
            closed_pids,
            file: &self.file,
        };
        launch.start.line = launch.start.line.max(1);
        launch.set_processes(identities::processes(voices, &setting));
        if let Some(warning) = &mut launch.warning {
            warning.work_went_on = voices.progress.went_on_since(self.current.steps_at_warning)
                || self.line > warning.place.line + LINES_PAST_A_WARNING;
        }
        launch
    }

    pub fn job_log(&self) -> JobLog {
        let mut launches = self.launches.clone();
        launches.add(self.launch(), self.current.beginning);
        JobLog { attempt: self.attempt, ..launches.into_log() }
    }
}

fn indent_of(text: &str) -> usize {
    text.len() - text.trim_ascii_start().len()
}

/// `module.Name: message`, or the name alone.
fn names_an_exception(text: &str) -> bool {
    let text = text.trim_ascii_start();
    let path = text.split_once(':').map_or(text, |(path, _)| path);
    let name = path.rsplit('.').next().unwrap_or(path);
    let is_path = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_'));
    is_path && name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase) && !name.ends_with("Warning")
}
