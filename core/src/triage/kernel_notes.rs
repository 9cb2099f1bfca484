//! What a diagnosis says about the driver's lines in its logs.

use super::report::{Diagnosis, Quote};
use crate::logs::{Findings, KernelFindings, LoggedIncident};
use crate::text::counted;
use crate::time::{MINUTE, SECOND};
use crate::verdict::{Basis, Verdict};

/// `basis` counts the incidents of all the logs, in their order.
pub(super) fn add(diagnosis: &mut Diagnosis, logs: &[&Findings], basis: &Basis) {
    let mut all =
        logs.iter().enumerate().flat_map(|(index, log)| log.kernel.incidents.iter().map(move |it| (index, it)));
    let telling = match basis {
        Basis::Incident(index) => all.nth(*index),
        // The output decided, and an Xid bears it out.
        _ if diagnosis.verdict == Verdict::GpuFault => all.find(|(_, logged)| logged.whole.is_application_fault()),
        _ => None,
    };
    let Some((log, logged)) = telling else { return };

    if let Some(root) = diagnosis.root
        && Verdict::of(root) != diagnosis.verdict
        && root.class().is_some()
    {
        let note = format!("{} outranks {}, which probably follows from it.", logged.whole.label(), root.title());
        diagnosis.notes.push(note);
    }
    diagnosis.host.clone_from(&logged.host);
    if let Some(text) = logged.whole.lines.first() {
        diagnosis.evidence.push(Quote::new(log, logged.line, text));
    }
    let kernel = &logs[log].kernel;
    let circumstances = span_of(kernel) + tie_to_the_run(diagnosis);
    if !circumstances.is_empty() {
        diagnosis.notes.push(format!("The kernel log has {}{circumstances}.", line_count(kernel, logged)));
    }
}

fn span_of(kernel: &KernelFindings) -> String {
    match kernel.span {
        ..SECOND => String::new(),
        span @ ..MINUTE => format!(" over {}", counted(span / SECOND, "second")),
        span => format!(" over {}", counted((span + MINUTE / 2) / MINUTE, "minute")),
    }
}

fn tie_to_the_run(diagnosis: &Diagnosis) -> &'static str {
    if diagnosis.runner.is_none() {
        return "";
    }
    if diagnosis.incidents.iter().any(|incident| incident.process.is_some()) {
        "; that they belong to this run is inferred"
    } else {
        ", with no pid to tie them to this run"
    }
}

/// "3 Xid 31 lines" if all have that code, or else "3 fault lines".
fn line_count(kernel: &KernelFindings, logged: &LoggedIncident) -> String {
    let numbered = format!(": {},", logged.code.unwrap_or(0));
    let mut lines = kernel.incidents.iter().flat_map(|other| &other.whole.lines);
    if lines.all(|line| line.contains(&numbered)) {
        counted(kernel.fault_lines, &format!("{} line", logged.whole.label()))
    } else {
        counted(kernel.fault_lines, "fault line")
    }
}
