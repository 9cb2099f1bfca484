//! The incidents in a saved kernel log, through the daemon's own parser and correlator.

use std::collections::HashMap;

use serde::Serialize;

use super::envelope;
use super::repeats::Repeats;
use crate::catalog::{Action, Origin};
use crate::engine::{Correlator, Sighting};
use crate::gpu::{GpuRef, Pci};
use crate::incident::{Incident, Kind};
use crate::kernel::{FaultLine, LogDate, Message, MessageParser, PREFIX_AS_NUMBERS, Stamp, find_in_saved_line};
use crate::process::Process;
use crate::time::{Micros, Moment, SECOND};

/// For failures of the machine, and again for all others.
const MAX_KEPT: usize = 200;

/// The fields of `ctl events` that a saved log can fill, and where in the log the incident is.
#[derive(Clone, Debug, Serialize)]
pub struct LoggedIncident {
    pub id: u64,
    pub line: u64,
    pub time: Option<String>,
    pub host: Option<String>,
    pub kind: Kind,
    pub code: Option<u32>,
    pub origin: Origin,
    pub action: Action,
    pub summary: String,
    pub count: u64,
    pub gpu: GpuRef,
    pub process: Option<Process>,
    #[serde(skip)]
    pub whole: Incident,
}

#[derive(Clone, Debug, Default)]
pub struct KernelFindings {
    pub incidents: Vec<LoggedIncident>,
    /// All of them, also those that were not kept.
    pub incident_count: u64,
    pub fault_lines: u64,
    /// The longest time that the fault lines of one section cover.
    pub span: Micros,
    pub saw_driver: bool,
}

/// Whose line it was.
#[derive(PartialEq)]
pub(super) enum KernelLine {
    Fault,
    /// The driver's or not, it has been put to no use.
    Other,
}

/// Where a fault line stands, and so an incident that begins with it.
#[derive(Default)]
struct Start {
    line: u64,
    stamp: Stamp,
    host: Option<String>,
}

#[derive(Default)]
pub(super) struct KernelReader {
    pub findings: KernelFindings,
    parser: MessageParser,
    correlator: Correlator,
    starts: HashMap<u64, Start>,
    uuids: HashMap<Pci, String>,
    kept: [usize; 2],
    repeats: Repeats,
}

impl KernelReader {
    /// Each of the driver's lines holds one of these.
    pub const WORDS: [&str; 3] = ["NVRM: ", "nvidia-nvswitch", PREFIX_AS_NUMBERS];

    pub fn read(&mut self, number: u64, line: &str, on_fault: &mut dyn FnMut(u64, &FaultLine)) -> KernelLine {
        let Some(framed) = find_in_saved_line(line) else { return KernelLine::Other };
        self.findings.saw_driver = true;
        match self.parser.parse(&framed.message) {
            Some(Message::Fault(fault)) => {
                on_fault(number, &fault);
                if !self.repeats.is_repeat(number, &framed.message, framed.stamp) {
                    let host = envelope::host_of(line);
                    self.add(&fault, &framed.message, Start { line: number, stamp: framed.stamp, host });
                }
                return KernelLine::Fault;
            }
            Some(Message::GpuUuid(pci, uuid)) if self.uuids.len() < 1024 => _ = self.uuids.insert(pci, uuid.into()),
            _ => {}
        }
        KernelLine::Other
    }

    fn add(&mut self, line: &FaultLine, raw: &str, start: Start) {
        self.findings.fault_lines += 1;
        self.findings.span = self.findings.span.max(self.repeats.time_into_section(start.stamp));
        let at = Moment { uptime: start.stamp.micros().unwrap_or(0), wall: 0 };
        let effect = self.correlator.add_line(&Sighting { at, stamp: None, line, raw });
        if effect.opened {
            self.starts.insert(effect.incident, start);
        }
        self.collect();
    }

    fn collect(&mut self) {
        for id in self.correlator.take_merged_away() {
            self.starts.remove(&id);
        }
        for incident in self.correlator.take_retired().into_iter().map(|tracked| tracked.incident) {
            let Start { line, stamp, host } = self.starts.remove(&incident.id).unwrap_or_default();
            self.findings.incident_count += 1;
            let kept = &mut self.kept[usize::from(incident.is_machine_failure())];
            if *kept < MAX_KEPT {
                *kept += 1;
                let Incident { id, kind, code, origin, action, summary, count, gpu, process, .. } = incident.clone();
                let gpu = GpuRef { uuid: gpu.pci.and_then(|pci| self.uuids.get(&pci)).cloned(), ..gpu };
                let time = time_text(stamp);
                self.findings.incidents.push(LoggedIncident {
                    id,
                    line,
                    time,
                    host,
                    kind,
                    code,
                    origin,
                    action,
                    summary,
                    count,
                    gpu,
                    process,
                    whole: incident,
                });
            }
        }
    }

    pub fn finish(&mut self) {
        self.correlator.retire_all();
        self.collect();
        self.findings.incidents.sort_by_key(|incident| incident.line);
    }
}

fn time_text(stamp: Stamp) -> Option<String> {
    match stamp.date {
        Some(LogDate::Exact(time)) => Some(time.to_string()),
        Some(LogDate::Local(time)) => Some(time.to_string()),
        Some(LogDate::Yearless(time)) => Some(time.strftime("%b %d %H:%M:%S").to_string()),
        _ => stamp.uptime.map(|uptime| format!("{} s after boot", uptime / SECOND)),
    }
}
