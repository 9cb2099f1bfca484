//! Works out each voice's rank and host. One line gives a pid and a local rank, another that pid's rank and host.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::RangeInclusive;

use super::origin::Origin;
use super::voices::{Voice, Voices};
use crate::jobs::Process;

/// How many ranks on each side of a failed one are placed on its machine.
const NEIGHBOURS: u32 = 16;

/// Remembers a value for each key, unless it is given two that differ.
struct Agreed<K, V>(HashMap<K, Option<V>>);

impl<K: Hash + Eq, V: PartialEq + Copy> Agreed<K, V> {
    fn among(voices: impl Iterator<Item = Option<(K, V)>>) -> Self {
        let mut values = HashMap::new();
        for (key, value) in voices.flatten() {
            values.entry(key).or_insert(Some(value)).take_if(|known| *known != value);
        }
        Self(values)
    }

    fn get(&self, key: Option<K>) -> Option<V> {
        *self.0.get(&key?)?
    }
}

/// What is known beside the voices themselves.
pub struct Setting<'a> {
    pub world_size: Option<u32>,
    /// Each of Slurm's tasks ran a launcher of its own.
    pub tasks_are_launchers: bool,
    /// The workers that torchrun stopped, of which it gives only the pids.
    pub closed_pids: &'a HashSet<u32>,
    /// What the file's name says.
    pub file: &'a Origin,
}

pub fn processes(voices: &Voices, setting: &Setting) -> Vec<Process> {
    let all = &voices.all;
    let mut ranks = stated_ranks(all, setting);
    add_ranks_by_pid(all, &mut ranks);
    add_local_ranks(all, &mut ranks);
    add_rank_of_file(setting.file, &mut ranks);

    let host_of_task = Agreed::among(all.iter().map(|it| it.origin.task.zip(it.origin.host.as_deref())));
    let beside_a_failure = all.iter().filter_map(|voice| ranks_of_machine(&voice.origin, setting.closed_pids));
    let host_of_rank = Agreed::among(beside_a_failure.flat_map(|(ranks, host)| ranks.map(move |it| Some((it, host)))));
    let process = |(voice, rank): (&Voice, Option<u32>)| {
        let stated = voice.origin.host.as_deref().or(host_of_task.get(voice.origin.task)).or(host_of_rank.get(rank));
        Process { rank, host: stated.map(String::from), ..voices.process_of(voice) }
    };
    let mut processes: Vec<Process> = all.iter().zip(ranks).map(process).collect();
    if processes.iter().all(|process| process.host.is_none()) {
        processes.iter_mut().for_each(|process| process.host.clone_from(&setting.file.host));
    }
    processes
}

/// The ranks that share a machine with one of torchrun's failed workers. A lower local rank shows that for those before
/// it. Those after it are known by their pids, which follow its own without a gap.
fn ranks_of_machine<'a>(failed: &'a Origin, closed_pids: &HashSet<u32>) -> Option<(RangeInclusive<u32>, &'a str)> {
    let (rank, pid) = failed.rank.zip(failed.pid)?;
    let before = failed.local?.min(NEIGHBOURS);
    let after = (1..NEIGHBOURS).take_while(|step| closed_pids.contains(&pid.wrapping_add(*step))).last().unwrap_or(0);
    Some((rank.checked_sub(before)?..=rank + after, failed.host.as_deref()?))
}

fn stated_ranks(all: &[Voice], setting: &Setting) -> Vec<Option<u32>> {
    let in_world = |voice: &Voice| {
        let (rank, size) = voice.communicator?;
        if Some(size) == setting.world_size { Some(rank) } else { None }
    };
    // Groups within a job number their ranks from 0 too, and then several voices claim each number.
    let claimant = Agreed::among(all.iter().enumerate().map(|(index, voice)| Some((in_world(voice)?, index))));
    let tasks_are_ranks = !setting.tasks_are_launchers && tasks_look_like_ranks(all);
    let rank_of = |voice: &Voice| {
        let by_task = if tasks_are_ranks { voice.origin.task } else { None };
        let by_nccl = in_world(voice).filter(|rank| claimant.get(Some(*rank)).is_some());
        voice.origin.rank.or(by_nccl).or(by_task)
    };
    all.iter().map(rank_of).collect()
}

fn tasks_look_like_ranks(all: &[Voice]) -> bool {
    let mut tasks = all.iter().filter(|voice| voice.origin.task.is_some());
    let holds_other_ranks =
        |Voice { origin, .. }: &Voice| origin.local.is_some() || origin.rank.is_some_and(|it| Some(it) != origin.task);
    // Numbered lists and stack frames start as srun's lines do, but give each number one line.
    let is_a_process = |voice: &Voice| voice.lines > 1 || voice.origin.host.is_some();
    !tasks.clone().any(holds_other_ranks) && tasks.any(is_a_process)
}

fn add_ranks_by_pid(all: &[Voice], ranks: &mut [Option<u32>]) {
    fn host_and_pid(voice: &Voice) -> Option<(&str, u32)> {
        voice.origin.host.as_deref().zip(voice.origin.pid)
    }
    let ranked = || all.iter().zip(ranks.iter().copied());
    let on_host = Agreed::among(ranked().map(|(voice, rank)| host_and_pid(voice).zip(rank)));
    let anywhere = Agreed::among(ranked().map(|(voice, rank)| voice.origin.pid.zip(rank)));
    for (voice, rank) in all.iter().zip(ranks).filter(|(_, rank)| rank.is_none()) {
        *rank = match host_and_pid(voice) {
            Some(key) => on_host.get(Some(key)),
            None => anywhere.get(voice.origin.pid),
        };
    }
}

fn add_local_ranks(all: &[Voice], ranks: &mut [Option<u32>]) {
    let slot = |voice: &Voice| Some((voice.origin.task, voice.origin.local?));
    let in_slot = Agreed::among(all.iter().zip(ranks.iter()).map(|(voice, rank)| slot(voice).zip(*rank)));
    // On a job's first machine, a local rank is the rank.
    let is_first_machine = ranks.iter().flatten().min().is_none_or(|lowest| *lowest <= 1);
    let has_many_machines = all.iter().any(|voice| voice.origin.task.is_some_and(|task| task > 0));
    for (voice, rank) in all.iter().zip(ranks).filter(|(_, rank)| rank.is_none()) {
        let is_global = is_first_machine && !has_many_machines && voice.origin.host.is_none();
        *rank = in_slot.get(slot(voice)).or(if is_global { voice.origin.local } else { None });
    }
}

/// All of a rank's own file is that rank's. Its lines know the rank better than its name, which may be a local one.
fn add_rank_of_file(file: &Origin, ranks: &mut [Option<u32>]) {
    let Some(named) = file.rank else { return };
    let stated = ranks.iter().flatten().next().copied();
    if ranks.iter().flatten().all(|rank| Some(*rank) == stated) {
        ranks.fill(stated.or(Some(named)));
    }
}
