//! `gpuwatch run` as a wrapper, and its reports. tests/scenarios puts real runners inside it.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::{Value, json};

use crate::support::*;

/// The shell faults, and lives until gpuwatch has looked at it. Its cgroup is the last thing that is read of it.
const FAULT: &str =
    "$LOG_AND_WAIT /proc/$$/cgroup \"NVRM: Xid (PCI:0000:10:00): 31, pid=$$, name=sh, channel 0x0000000a\"";

static LOG_AND_WAIT: LazyLock<PathBuf> = LazyLock::new(|| compile("log_and_wait", &[]));

fn wrapped(host: &Host, flags: &[&str], script: &str) -> Command {
    let mut command = host.gpuwatch();
    command
        .args(["run", "--kernel-log=kernel.log", "--report=report.json"])
        .env("LOG_AND_WAIT", &*LOG_AND_WAIT)
        .args(flags)
        .args(["--", "sh", "-c", script]);
    command
}

fn report(host: &Host) -> Value {
    serde_json::from_slice(&fs::read(host.path("report.json")).unwrap()).unwrap()
}

fn finished(host: &Host, flags: &[&str], script: &str) -> (Option<i32>, Value) {
    (wrapped(host, flags, script).output().unwrap().status.code(), report(host)["verdict"].take())
}

#[test]
fn bytes_input_and_status_pass_through() {
    let host = Host::new("");
    let input: Vec<u8> = (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    fs::write(host.path("input"), &input).unwrap();
    let Output { status, stdout, stderr } = wrapped(&host, &[], "cat; echo oops >&2; exit 7")
        .stdin(fs::File::open(host.path("input")).unwrap())
        .output()
        .unwrap();
    assert!(stdout == input && text(&stderr).starts_with("oops\ngpuwatch: "));
    assert_eq!((status.code(), report(&host)["exit_code"].clone()), (Some(7), json!(7)));

    let log = fs::File::create(host.path("both")).unwrap();
    wrapped(&host, &[], "for n in 1 2 3; do echo o$n; echo e$n >&2; done")
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .status()
        .unwrap();
    assert!(fs::read_to_string(host.path("both")).unwrap().starts_with("o1\ne1\no2\ne2\no3\ne3\n"));
    assert_eq!(wrapped(&host, &[], "kill -KILL $$").output().unwrap().status.signal(), Some(9));
    assert_eq!(host.gpuwatch().args(["run", "--", "/nonexistent"]).output().unwrap().status.code(), Some(127));
}

#[test]
fn the_command_gets_a_terminal_when_we_have_one() {
    let host = Host::new("");
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = openpt(flags).unwrap();
    unlockpt(&ours).unwrap();
    rustix::termios::tcsetwinsize(
        &ours,
        rustix::termios::Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 },
    )
    .unwrap();
    let terminal = || Stdio::from(ioctl_tiocgptpeer(&ours, flags).unwrap());
    // Tests that a shell started in the background inherit an ignored SIGINT, which no trap can catch.
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", "setsid"]);
    let script = "trap 'echo interrupted; exit 3' INT; test -t 0 -a -t 1 -a -t 2 && stty size <&1; read word; echo got $word; read _";
    command
        .args(["--ctty", "--wait", BINARY, "run", "--", "sh", "-c", script])
        .env("GPUWATCH_SOCKET", host.path("socket"));
    let mut child = command.stdin(terminal()).stdout(terminal()).stderr(terminal()).spawn().unwrap();
    drop(command);
    let (mut ours, mut shown) = (fs::File::from(ours), Vec::new());
    for (awaited, keys) in [("31 97\r\n", "typed\n"), ("got typed\r\n", "\x03"), ("interrupted\r\n", "")] {
        while !text(&shown).ends_with(awaited) {
            shown.push(0);
            ours.read_exact(&mut shown.last_chunk_mut::<1>().unwrap()[..]).unwrap();
        }
        ours.write_all(keys.as_bytes()).unwrap();
    }
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn a_closed_pipe_and_a_process_left_behind_do_not_hang_it() {
    let host = Host::new("");
    let mut child = wrapped(&host, &[], "exec yes").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(13));

    fs::create_dir(host.path("scratch")).unwrap();
    let script = "sleep 300 & echo $! >left; sleep 0.3; pgrep -P $PPID gpuwatch >worker";
    // What is left behind keeps its output open, so a pipe would never end.
    let mut command = wrapped(&host, &[], script);
    command.env("TMPDIR", host.path("scratch")).stdout(Stdio::null()).stderr(Stdio::null());
    assert!(command.status().unwrap().success());
    let pid = |name| fs::read_to_string(host.path(name)).unwrap().trim().parse::<i32>().unwrap();
    assert!(procfs::process::Process::new(pid("worker")).is_err());
    assert!(fs::read_dir(host.path("scratch")).unwrap().next().is_none());
    signal(pid("left") as u32, Signal::TERM);
}

#[test]
fn the_report_is_there_before_a_stubborn_command_has_ended() {
    let host = Host::new("");
    let script = "trap '' TERM; echo '[ RUN      ] Slow.Test'; sleep 0.3; touch started; read _";
    let run = Program::spawn(&mut wrapped(&host, &[], script));
    until("the test", || host.path("started").exists());
    signal(run.pid(), Signal::TERM);
    until("the report", || fs::read(host.path("report.json")).is_ok_and(|json| json.ends_with(b"\n")));
    assert_eq!(
        (report(&host)["verdict"].clone(), report(&host)["running"].clone()),
        (json!("interrupted"), json!(["Slow.Test"]))
    );
}

#[test]
fn only_its_own_fault_or_the_machines_changes_the_exit_code() {
    let host = Host::new("");
    assert_eq!(finished(&host, &[], FAULT), (Some(0), json!("gpu_fault")));
    assert_eq!(finished(&host, &["--fail-on-fault"], FAULT), (Some(70), json!("gpu_fault")));
    assert_eq!(finished(&host, &["--fail-on-fault"], &format!("{FAULT}; exit 4")), (Some(4), json!("gpu_fault")));
    assert_eq!(
        finished(&host, &["--fail-on-fault"], &format!("GPUWATCH_EXPECT_FAULT=1 sh -c '{FAULT}'")),
        (Some(0), json!("clean"))
    );

    let neighbour = Program::start(&[], &[]);
    let logs = |line: String| format!("$LOG_AND_WAIT kernel.log '{}'", line.trim_end());
    assert_eq!(finished(&host, &["--fail-on-fault"], &logs(neighbour.fault(0))), (Some(0), json!("clean")));
    assert_eq!(finished(&host, &["--fail-on-fault"], &logs(xid(0, 31, "Ch 00000013"))), (Some(0), json!("clean")));

    let lost = logs(off_the_bus(0));
    assert_eq!(
        finished(&host, &[], &format!("{lost}; echo 'CUDA error: unspecified launch failure'; exit 1")),
        (Some(75), json!("hardware"))
    );
    assert_eq!(finished(&host, &[], &format!("{lost}; exit 1")), (Some(1), json!("not_gpu")));
    assert_eq!(finished(&host, &[], &lost), (Some(0), json!("clean")));
}

#[test]
fn trouble_inside_gpuwatch_never_fails_the_tests() {
    let host = Host::with_gpus(1, "");
    let daemon = host.start();
    signal(daemon.child.id(), Signal::STOP);
    host.set("init_hangs", 1);
    let output =
        wrapped(&host, &["--junit=/dev/null/junit.xml"], FAULT).env("TMPDIR", "/nonexistent").output().unwrap();
    assert!(output.status.success() && text(&output.stderr).contains("cannot write /dev/null/junit.xml"));
    assert_eq!(
        (report(&host)["verdict"].clone(), report(&host)["watched"].clone()),
        (json!("gpu_fault"), json!("the kernel log"))
    );
}

#[test]
fn around_docker_it_says_what_to_do_instead() {
    let host = Host::new("");
    std::os::unix::fs::symlink("/bin/true", host.path("docker")).unwrap();
    assert!(
        text(&host.gpuwatch().args(["run", "--", "./docker", "run", "image"]).output().unwrap().stderr)
            .contains("-v /run/gpuwatch:/run/gpuwatch")
    );
}

#[test]
fn a_fault_that_no_single_test_repeats_is_said_to_be_so() {
    let host = Host::new("");
    let script =
        format!("echo 'running 2 tests'; echo 'test a ... ok'; {FAULT}; echo 'test b ... ok'; echo 'test result: ok.'");
    wrapped(&host, &["--isolate", "--rerun=true {test}"], &script).output().unwrap();
    assert_eq!(report(&host)["notes"], json!(["The fault was not reproduced in 12 reruns."]));
    assert_eq!(column(report(&host)["culprits"].as_array().unwrap(), "/confidence"), json!(["suspect", "suspect"]));

    // If every test faults alone, there is no control, and so no proof.
    wrapped(&host, &["--isolate", &format!("--rerun=sh -c '{FAULT}' {{test}}")], &script).output().unwrap();
    assert_eq!(column(report(&host)["culprits"].as_array().unwrap(), "/confidence"), json!(["suspect", "suspect"]));
    wrapped(&host, &["--isolate", "--isolate-budget=1s", "--rerun=sh -c 'sleep 300' {test}"], &script)
        .output()
        .unwrap();
    assert!(report(&host)["notes"].to_string().contains("2 tests left; see --isolate-budget"));
}

#[test]
fn names_stay_text_in_every_report() {
    let host = Host::new("");
    let name = "</script><b>&\"x\" %0A ]]> ```";
    fs::write(host.path("output"), format!("running 2 tests\ntest {name} ... FAILED\ntest later ... FAILED\n---- {name} stdout ----\nCUDA error 700\n---- later stdout ----\nCUDA error 700\ntest result: FAILED.\n")).unwrap();
    let mut command = wrapped(&host, &["--junit=out/junit.xml", "--html=page.html"], "cat output; exit 1");
    let output =
        command.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", host.path("summary")).output().unwrap();
    assert_eq!(
        (report(&host)["culprits"][0]["name"].clone(), report(&host)["victims"].clone()),
        (json!(name), json!(["later"]))
    );

    let annotation = text(&output.stdout).lines().last().unwrap().to_owned();
    assert!(
        annotation.starts_with("::error title=GPU fault in your code%3A CUDA error 700%2C")
            && annotation.contains("%250A"),
        "{annotation}"
    );
    let summary = fs::read_to_string(host.path("summary")).unwrap();
    assert!(
        summary.lines().filter(|line| line.contains("<b>")).all(|line| line.starts_with("    "))
            && summary.contains(name)
    );
    assert_eq!(fs::read_to_string(host.path("page.html")).unwrap().matches("</script>").count(), 2);
    let junit =
        json_lines(&host.gpuwatch().args(["triage", "--json", "out/junit.xml"]).output().unwrap().stdout).remove(0);
    assert!(
        junit["first_test"] == name && junit["echoes"][0]["error"].as_str().unwrap().starts_with("gpuwatch victim"),
        "{junit}"
    );

    wrapped(&host, &["--junit=theirs.xml"], "echo '<testsuite/>' >theirs.xml").output().unwrap();
    assert!(
        fs::read_to_string(host.path("theirs.xml")).unwrap() == "<testsuite/>\n"
            && host.path("theirs.gpuwatch.xml").exists()
    );
}
