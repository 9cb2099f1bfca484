//! Acts on the facts in a line, most of which are a launcher's words about its processes.

use super::{Current, JobLine, JobReader, LINES_PAST_A_WARNING, indent_of};
use crate::jobs::Collective;
use crate::logs::job::facts::Fact;
use crate::logs::job::launches::Beginning;
use crate::logs::job::origin::{MAX_RANKS, Origin, as_rank};
use crate::logs::job::voices::{Expecting, SummaryPart};
use crate::signs::{Groups, TEXT_BYTES};
use crate::text::clipped;

/// srun names the tasks of one machine in a line.
const TASKS_IN_A_LINE: usize = 1024;

impl JobReader {
    /// `subjects` are the voices that the line is about.
    pub(super) fn take_fact(&mut self, fact: Fact, groups: &Groups, line: &JobLine, subjects: &mut Vec<usize>) {
        let Current { launch, voices, closed_pids, .. } = &mut self.current;
        let speaker = &mut voices.all[self.speaker];
        match fact {
            Fact::Start => {
                let is_from_a_task = speaker.origin.task.is_some();
                if self.current.steps_at_end.is_some() || self.current.launch.succeeded {
                    self.begin_launch(Beginning::Announced);
                    *subjects = Vec::new();
                }
                self.current.tasks_are_launchers |= is_from_a_task;
            }
            Fact::Restart => {
                // Each machine's launcher says so, and only the first finds anything to end.
                if voices.all.iter().any(|voice| voice.process.trouble.is_some() || voice.process.blamed_at.is_some()) {
                    self.begin_launch(Beginning::Announced);
                }
                *subjects = Vec::new();
            }
            Fact::Member => self.take_member(groups),
            Fact::Speaker if speaker.origin.rank.is_none() => {
                let origin = Origin { rank: Origin::of_groups(groups).rank, ..speaker.origin.clone() };
                *subjects = vec![voices.about(origin)];
            }
            Fact::Exit => *subjects = self.take_exit(groups, line),
            Fact::Closed if closed_pids.len() < MAX_RANKS as usize => {
                closed_pids.extend(groups.number::<u32>("pid"));
            }
            Fact::Summary => {
                let is_root = groups.text("root").is_some();
                let part = if is_root { SummaryPart::RootCause } else { SummaryPart::Others };
                speaker.expecting = Expecting::Summary { subject: None, part };
                if is_root {
                    self.current.next_beginning = Some(Beginning::AfterSummary);
                    self.note_end();
                }
            }
            Fact::Success => {
                launch.succeeded = true;
                launch.last_complaint.take_if(|complaint| complaint.place.line + LINES_PAST_A_WARNING < line.number);
                voices.progress.note_success();
            }
            Fact::Collective => {
                let name = clipped(groups.text("name").unwrap_or(""), TEXT_BYTES);
                for subject in subjects {
                    let collective = Collective { name: name.clone(), number: groups.number("number") };
                    voices.all[*subject].process.collective.get_or_insert(collective);
                }
            }
            Fact::Enqueued => {
                subjects.iter().for_each(|it| voices.all[*it].process.last_enqueued = groups.number("number"));
            }
            Fact::Absent => launch.absent = launch.absent.or(Origin::of_groups(groups).rank),
            Fact::LastError => match groups.text("reason") {
                Some(reason) => _ = speaker.process.nccl_error.get_or_insert_with(|| clipped(reason, TEXT_BYTES)),
                None if speaker.expecting == Expecting::Anything => speaker.expecting = Expecting::NcclReason,
                None => {}
            },
            Fact::Traceback if speaker.expecting == Expecting::Anything => {
                speaker.expecting = Expecting::Traceback { indent: indent_of(line.text) };
            }
            Fact::Aside => speaker.is_in_aside = true,
            Fact::Relay if launch.last_complaint.is_none() => self.note_complaint(line),
            // NCCL tells of each optional part that it failed to load.
            Fact::Complaint if !line.whole.contains("NCCL INFO ") => self.note_complaint(line),
            _ => {}
        }
    }

    fn take_member(&mut self, groups: &Groups) {
        let Current { launch, voices, .. } = &mut self.current;
        let world = as_rank(groups.number("world")).filter(|world| *world > 1);
        launch.world_size = launch.world_size.max(world);
        let speaker = &mut voices.all[self.speaker];
        if let Some((rank, size)) = as_rank(groups.number("own")).zip(world)
            && speaker.origin.pid.is_some()
            && speaker.communicator.is_none_or(|(_, known)| known < size)
        {
            speaker.communicator = Some((rank, size));
        }
        let origin = Origin::of_groups(groups);
        if origin.rank.is_some() {
            voices.about(origin);
        }
    }

    /// Returns the voices of the processes that have failed.
    fn take_exit(&mut self, groups: &Groups, line: &JobLine) -> Vec<usize> {
        self.note_end();
        if self.current.launch.last_complaint.is_none() {
            self.note_complaint(line);
        }
        let place = self.place_of(line);
        let voices = &mut self.current.voices;
        let stated = Origin::of_groups(groups);
        let speaker = &voices.all[self.speaker].origin;
        let origin = Origin { task: speaker.task, host: stated.host.clone().or(speaker.host.clone()), ..stated };
        let subjects: Vec<usize> = match groups.text("tasks") {
            Some(list) => tasks_in(list).map(|task| voices.about(Origin { task, ..origin.clone() })).collect(),
            None => vec![voices.about(origin)],
        };
        if let [only] = subjects[..] {
            voices.all[only].process.blamed_at.get_or_insert(place);
        }
        subjects
    }
}

/// The numbers in `0-3,7`.
fn tasks_in(list: &str) -> impl Iterator<Item = Option<u32>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().take(TASKS_IN_A_LINE).map(|task| as_rank(Some(task)))
}
