//! What the logs of jobs and servers must come to, in `triage` and in `run`. The logs are made up.

use gpuwatch_core::jobs::{JobAccount, RankPart};
use gpuwatch_core::logs::{Findings, Log};
use gpuwatch_core::run::Ending;
use gpuwatch_core::time::MINUTE;
use gpuwatch_core::triage::Diagnosis;
use gpuwatch_core::verdict::Verdict;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::scripted_run::ScriptedRun;
use crate::test_logs::{cases, cases_in, diagnose};

pub fn job_cases() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    cases_in(include_str!("logs/jobs.txt"))
}

fn gist_of_job(job: &JobAccount) -> Vec<String> {
    let part = match job.part {
        RankPart::FailedFirst => "failed",
        RankPart::WaitedFor => "awaited",
        RankPart::NoticedFirst => "noticed",
    };
    let host = job.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    let mut parts: Vec<String> = job.rank.iter().map(|rank| format!("{part} rank {rank}{host}")).collect();
    if let Some(collective) = &job.collective {
        parts.push(collective.number.map_or(collective.name.clone(), |it| format!("{} {it}", collective.name)));
    }
    let lists = [
        ("also", &job.also_failed),
        ("followed", &job.followed),
        ("silent", &job.silent),
        ("behind", &job.out_of_step),
    ];
    for (label, ranks) in lists.into_iter().filter(|(_, ranks)| !ranks.is_empty()) {
        parts.push(format!("{label} {}", ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")));
    }
    parts.extend(job.last_error.as_ref().map(|error| format!("last error {error}")));
    parts
}

fn gist(found: &Diagnosis) -> String {
    let mut parts = vec![found.verdict.to_string()];
    parts.extend(found.cuda_code.map(|code| code.to_string()));
    parts.extend(found.first_test.as_ref().map(|test| format!("first {test}")));
    parts.extend(found.job.iter().flat_map(gist_of_job));
    parts.extend(found.earlier_launches.iter().map(|launch| format!("earlier {}", launch.verdict)));
    parts.join("; ")
}

fn diagnose_files(files: &[(String, String)]) -> Diagnosis {
    let read = |(path, text): &(String, String)| {
        let mut log = Log::default();
        log.set_path(path);
        log.feed(text.as_bytes(), &mut |_, _| {});
        log.finish(&mut |_, _| {});
        log.findings()
    };
    let logs: Vec<Findings> = files.iter().map(read).collect();
    Diagnosis::of(&logs.iter().collect::<Vec<_>>())
}

#[test]
fn each_job_gives_its_verdict_and_ranks() {
    let wrong: Vec<String> = job_cases()
        .map(|(title, wanted, log)| (title, wanted, gist(&diagnose(log))))
        .filter(|(_, wanted, found)| wanted != found)
        .map(|(title, wanted, found)| format!("{title}\n  wanted {wanted}\n  found  {found}"))
        .collect();
    assert!(job_cases().count() > 30 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn run_and_triage_agree_on_every_job() {
    let mut compared = 0;
    for (title, _, log) in job_cases() {
        let diagnosis = diagnose(log);
        // `run` has the exit status for these, and reads the kernel's log itself.
        if diagnosis.root.is_none() || log.contains("gpuwatch: ") || log.contains("NVRM") {
            continue;
        }
        let report = ScriptedRun::new().prints(log).ends(Ending { status: 1, ..Ending::default() });
        assert_eq!((report.verdict, &report.cause), (diagnosis.verdict, &diagnosis.cause), "{title}");
        assert_eq!((report.recorded.rank, report.host, report.job), (diagnosis.rank, diagnosis.host, diagnosis.job));
        compared += 1;
    }
    assert!(compared > 30);
}

#[test]
fn a_run_that_is_stopped_is_not_blamed_for_the_deaths_that_follow() {
    let stopped = Ending { status: 143, interrupted: true, ..Ending::default() };
    for output in ["Killed\n", "[rank0]: RuntimeError: NCCL communicator was aborted on rank 0.\n", "KeyError: 1\n"] {
        assert_eq!(ScriptedRun::new().prints(output).ends(stopped).verdict, Verdict::Interrupted, "{output}");
    }
}

#[test]
fn a_run_that_is_stopped_after_a_long_silence_has_hung() {
    for (printed_at, wanted) in [(MINUTE, Verdict::Hang), (55 * MINUTE, Verdict::Interrupted)] {
        let mut script = ScriptedRun::new();
        script.run.log.set_time(printed_at, None);
        let stopped = Ending { at: 60 * MINUTE, status: 143, interrupted: true, ..Ending::default() };
        let report = script.prints("step 1\n").ends(stopped);
        assert_eq!(report.verdict, wanted);
        assert_eq!(report.needs_whole_traces(), wanted == Verdict::Hang, "launches may show that it was at work");
    }
}

#[test]
fn the_host_is_named_without_a_rank() {
    let ray = "ray.exceptions.RayTaskError(KeyError): ray::fit() (pid=77, ip=192.0.2.4)\nKeyError: 'mask'\n";
    let ray_short_of_memory = "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.\n\
        Memory on the node (IP: 192.0.2.5, ID: 5c) where the task was running was 30.1GB / 31.0GB\n";
    let xid = "NVRM: Xid (PCI:0000:0c:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n";
    for (log, host) in [
        (ray.into(), Some("192.0.2.4")),
        (
            format!("Mar  1 10:00:00 elm-1 kernel: eth0: up\nMar  1 10:00:01 elm-2 kernel: [ 9.000001] {xid}"),
            Some("elm-2"),
        ),
        (format!("[ 9.000001] {xid}"), None),
        (ray_short_of_memory.into(), Some("192.0.2.5")),
        ("Mar  1 10:00:01 elm-3 kernel: NVRM: No NVIDIA devices probed.\n".into(), Some("elm-3")),
    ] {
        assert_eq!(diagnose(&log).host.as_deref(), host, "{log}");
    }
}

#[test]
fn a_job_that_ends_well_has_got_past_an_early_complaint() {
    for (steps, wanted) in [(100, Verdict::Clean), (0, Verdict::Unknown)] {
        let log = format!("wrapper: error: no scratch folder\n{}Training completed\n", "loss 0.5\n".repeat(steps));
        assert_eq!(diagnose(&log).verdict, wanted);
    }
}

#[test]
fn each_failure_of_the_set_up_has_its_own_fix() {
    for (line, fix) in [
        ("docker: unknown or invalid runtime name: nvidia", "nvidia-ctk runtime configure"),
        ("[ 6.000001] NVRM: No NVIDIA devices probed.", "nouveau"),
        ("ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister", "LD_LIBRARY_PATH"),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED", "cuDNN release"),
        ("cudaGetDeviceCount returned 802", "nvidia-fabricmanager"),
        ("RuntimeError: unable to write to file </torch_7_1>: No space left on device (28)", "--shm-size"),
        ("n1:7:7 [0] bootstrap.cc:37 NCCL WARN Bootstrap : no socket interface found", "NCCL_SOCKET_IFNAME"),
        ("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000", "LOCAL_RANK"),
        ("ptxas error   : Entry function 'f' uses too much shared data (0x10000 bytes, 0xc000 max)", "smaller blocks"),
    ] {
        let found = diagnose(&format!("{line}\n"));
        assert_eq!(found.verdict, Verdict::Environment, "{line}");
        assert!(found.advice.contains(fix) && !found.commands.is_empty(), "{line}: {}", found.advice);
    }
}

#[test]
fn a_line_alone_gives_its_verdict() {
    let rows = include_str!("logs/lines.tsv").lines().filter(|row| !row.starts_with('#'));
    for (wanted, line) in rows.map(|row| row.split_once('\t').unwrap()) {
        assert_eq!(diagnose(&format!("{line}\n")).verdict.to_string(), wanted, "{line}");
    }
}

#[test]
fn cargo_names_its_test_program_wherever_it_builds() {
    for program in [
        "target/debug/deps/blas-0123456789abcdef",
        "target/debug/build/blas/0123456789abcdef/out/blas-0123456789abcdef",
        "/cache/debug/build/blas/0123456789abcdef/out/blas-0123456789abcdef",
    ] {
        let mut log = Log::default();
        let output = format!("     Running unittests src/lib.rs ({program})\n\nrunning 1 test\ntest scan ... FAILED\n");
        log.feed(output.as_bytes(), &mut |_, _| {});
        assert_eq!(log.findings().tests.place.as_deref(), Some(program));
    }
}

#[test]
fn too_little_memory_comes_with_its_figures() {
    let far = "x".repeat(300);
    for (line, figures) in [
        (
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.1 GiB of which 1.5 GiB is free.",
            "(2.00 GiB wanted, 1.5 GiB available of 79.1 GiB)",
        ),
        (&format!("{far} Failed to allocate memory for requested buffer of size 6442450944"), "(6.0 GiB wanted)"),
        (
            "ValueError: (4.26 GiB KV cache is needed, which is larger than the available KV cache memory (4.25 GiB).",
            "(4.26 GiB wanted, 4.25 GiB available)",
        ),
    ] {
        let found = diagnose(&format!("{line}\n"));
        assert!(found.cause.ends_with(figures), "{}", found.cause);
        assert!(found.evidence[0].text.contains("memory"), "{}", found.evidence[0].text);
    }
}

#[test]
fn a_log_that_is_not_understood_shows_its_last_error() {
    let found = diagnose("fatal: no such shard\nepoch 1 error 0.31\nclosing\n");
    assert_eq!((found.verdict, found.evidence[0].line), (Verdict::Unknown, 1));
    assert!(found.cause.ends_with("fatal: no such shard"), "{}", found.cause);
}

#[test]
fn every_command_is_whole_and_holds_no_placeholder() {
    for (title, _, log) in cases().chain(job_cases()) {
        for command in diagnose(log).commands {
            assert!(shlex::split(&command).is_some() && !command.contains("YOUR_"), "{title}: {command}");
        }
    }
    let commands = |log: &str| diagnose(&format!("{log}\nCUDA error: misaligned address\n")).commands;
    let of_go = shlex::split(&commands("--- FAIL: TestA/b (0.1s)")[1]).unwrap();
    assert_eq!(of_go, ["compute-sanitizer", "go", "test", "./...", "-run", "^TestA$/^b$"]);
    assert_eq!(
        commands("==================== Test output for //a:b:")[1],
        "bazel test --test_output=errors //a:b --run_under=compute-sanitizer"
    );
}

#[test]
fn the_files_of_a_job_are_read_together() {
    let file = |path: &str, text: &str| (path.to_string(), text.to_string());
    let lost = "RuntimeError: NCCL communicator was aborted on rank 0.\n";
    let found = diagnose_files(&[
        file("logs/attempt_0/0/stderr.log", "RuntimeError: CUDA error: misaligned address\n"),
        file("logs/attempt_1/0/stderr.log", lost),
        file("logs/attempt_1/1/stderr.log", ""),
        file("logs/attempt_1/2/stderr.log", "loading\nKeyError: 'labels'\n"),
    ]);
    assert_eq!(gist(&found), "not_gpu; failed rank 2; followed 0; silent 1; earlier gpu_fault");
    assert_eq!((found.evidence[0].log, found.evidence[0].line), (3, 2));

    let out_of_memory = |time: &str, rank: u32| format!("2026-03-01 {time} [rank{rank}]: CUDA out of memory\n");
    let found = diagnose_files(&[
        file("node-1.log", &out_of_memory("10:00:09", 0)),
        file("node-2.log", &out_of_memory("10:00:02", 1)),
    ]);
    assert_eq!(gist(&found), "out_of_memory; failed rank 1 on node-2; also 0");
}

const OWN_ERRORS: [(&str, Verdict); 4] = [
    ("RuntimeError: CUDA error: misaligned address", Verdict::GpuFault),
    ("torch.OutOfMemoryError: CUDA out of memory.", Verdict::OutOfMemory),
    ("MemoryError", Verdict::HostMemory),
    ("KeyError: 'labels'", Verdict::NotGpu),
];
const ERRORS_OF_WAITING: [&str; 3] = [
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)",
    "RuntimeError: [gloo/pair.cc:598] Connection closed by peer [192.0.2.4]:9",
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed",
];
const LABELS: [&str; 5] =
    ["[rank#]: ", "#: ", "[1,#]<stderr>:", "(Worker rank=# pid=9) ", "[pod/fit-#/main] 2026-03-01T10:00:00Z [rank#]: "];

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_rank_with_an_error_of_its_own_is_found_in_any_order(
        order in (2..40u32).prop_flat_map(|count| Just((0..count).collect::<Vec<_>>()).prop_shuffle()),
        culprit: Index,
        (error, verdict) in select(&OWN_ERRORS[..]),
        waiting in select(&ERRORS_OF_WAITING[..]),
        label in select(&LABELS[..]),
    ) {
        let culprit = *culprit.get(&order);
        let lines_of = |rank: &u32| {
            let label = label.replace('#', &rank.to_string());
            format!("{label}starting\n{label}{}\n", if *rank == culprit { error } else { waiting })
        };
        let in_one_file = diagnose(&order.iter().map(lines_of).collect::<String>());
        let files: Vec<_> = order.iter().map(|rank| (format!("rank{rank}.log"), lines_of(rank))).collect();
        for found in [in_one_file, diagnose_files(&files)] {
            prop_assert_eq!((found.verdict, found.rank), (verdict, Some(culprit)));
            prop_assert_eq!(found.job.unwrap().followed.len(), order.len() - 1);
        }
    }

    #[test]
    fn a_job_reads_the_same_behind_any_time_stamp(
        (_, wanted, log) in select(job_cases().filter(|case| case.2.starts_with("[rank")).collect::<Vec<_>>()),
        stamp in select(&["2026-03-01T10:00:00.1234567Z ", "[2026-03-01T10:00:00.123Z] ", "Mar 01 10:00:00 ", "> "][..]),
    ) {
        let stamped: String = log.lines().map(|line| format!("{stamp}{line}\n")).collect();
        prop_assert_eq!(gist(&diagnose(&stamped)), wanted);
    }
}
