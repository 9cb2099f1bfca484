//! What a label, a launcher's line or a file's name says about a process.

use std::sync::LazyLock;

use regex::Regex;

use crate::logs::envelope::HOST_BYTES;
use crate::signs::Groups;
use crate::text::{between, clipped, file_name, leading_number};

/// No job has more. A larger number is something else.
pub const MAX_RANKS: u32 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub rank: Option<u32>,
    /// Slurm's task, which is a rank, or else the launcher of one machine's ranks.
    pub task: Option<u32>,
    /// The rank within its machine.
    pub local: Option<u32>,
    pub host: Option<String>,
    pub pid: Option<u32>,
}

pub fn as_rank(number: Option<u32>) -> Option<u32> {
    number.filter(|number| *number < MAX_RANKS)
}

fn rank_after(text: &str, start: &str) -> Option<u32> {
    as_rank(leading_number(text.split_once(start)?.1).map(|(number, _)| number))
}

impl Origin {
    pub fn of_labels<'a>(labels: impl IntoIterator<Item = &'a str>) -> Self {
        let mut origin = Self::default();
        labels.into_iter().for_each(|label| origin.add_label(label));
        origin
    }

    /// From the named groups of a pattern in jobs.tsv.
    pub(super) fn of_groups(groups: &Groups) -> Self {
        let mut origin = Self {
            rank: as_rank(groups.number("rank").or(groups.number("global"))),
            local: as_rank(groups.number("local")),
            pid: groups.number("pid"),
            ..Self::default()
        };
        origin.set_host(groups.text("host"));
        origin
    }

    /// For one of several logs, such as `rank3.log`, `attempt_0/3/stderr.log` or `node-7.out`.
    pub fn of_path(path: &str) -> Self {
        static RANK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:[Rr]ank|workerlog|task)[_.-]?([0-9]+)[^/]*(?:/std[a-z.]+)?$|/([0-9]+)/std[a-z]+\.log")
                .expect("a valid pattern")
        });
        static HOST: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^[a-z0-9-]*(node|host|worker|master|dgx|pod)[a-z-]*[0-9][a-z0-9-]*$").expect("a valid pattern")
        });
        let digits = RANK.captures(path).and_then(|groups| groups.get(1).or(groups.get(2)));
        let mut origin = Self { rank: as_rank(digits.and_then(|it| it.as_str().parse().ok())), ..Self::default() };
        let stem = file_name(path).split('.').next().filter(|stem| !stem.contains("rank"));
        origin.set_host(stem.into_iter().chain(path.rsplit('/').nth(1)).find(|name| HOST.is_match(name)));
        origin
    }

    pub(super) fn set_host(&mut self, host: Option<&str>) {
        if let Some(host) = host.filter(|host| !host.is_empty()) {
            self.host = Some(clipped(host, HOST_BYTES));
        }
    }

    fn add_label(&mut self, label: &str) {
        if let Ok(task) = label.parse() {
            self.task = as_rank(Some(task));
        } else if label.starts_with("[rank") {
            self.rank = rank_after(label, "[rank");
        } else if label.starts_with("[default") || label.starts_with("[trainer") {
            self.local = rank_after(label, "[default").or(rank_after(label, "[trainer"));
        } else if label.starts_with("[pod/") {
            self.set_host(between(label, "/", "/"));
        } else if let Some(inside) = label.strip_prefix('[').and_then(|label| label.strip_suffix(']')) {
            // MPI's `[job,rank]` or `[rank]`.
            self.rank = as_rank(inside.rsplit(',').next().and_then(|rank| rank.parse().ok()));
        } else if label.starts_with('(') {
            self.rank = rank_after(label, "rank=").or(rank_after(label, "(Worker_TP")).or(self.rank);
            self.pid = label.split_once("pid=").and_then(|(_, rest)| leading_number(rest)).map(|(pid, _)| pid);
            self.set_host(between(label, "ip=", ")"));
        } else if let Some((host, pid)) = label.split_once(':') {
            self.pid = pid.parse().ok().or(self.pid);
            self.set_host(Some(host));
        }
    }
}
