"""`gpuwatch run` and `gpuwatch triage` around real test runners. From the top of the checkout:

    python3 tests/run_scenarios.py [NAME...]                    with the stand-in driver
    python3 tests/run_scenarios.py --real [NAME...]             as root, on a real GPU

For a machine without cargo, $CARGO_SUITE may name a built test binary of tests/suites/cargo, and $NEXTEST_ARCHIVE
its `cargo nextest archive`.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import harness
from gpu.machine import NOBODY, as_service, workshop
from harness import ROOT, Daemon, Json, Results, build_standin, wait_for

REAL = "--real" in sys.argv
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "test_cascade.py"]
# A real GPU gets one fault at a time.
JOBS = "-j1" if REAL else "-j4"
SCATTER, PLAIN = "test_cascade.py::test_scatter", "test_cascade.py::test_plain_failure"
results = Results()
scenarios: dict[str, Callable[[], None]] = {}


def prepare() -> tuple[Path, list[str]]:
    """A folder with the suites and their GPU library, and the arguments that name the kernel log."""
    folder = workshop() if REAL else Path(tempfile.mkdtemp(prefix="suite-"))
    shutil.copytree(ROOT / "tests/suites", folder, dirs_exist_ok=True)
    os.environ.update(GPUWATCH_SOCKET=str(folder / "no-daemon"), PYTHONDONTWRITEBYTECODE="1")
    for name in ("GITHUB_ACTIONS", "CARGO_TARGET_DIR"):
        os.environ.pop(name, None)
    if REAL:
        folder.chmod(0o777)
        library = folder / "libkernels.so"
        compile_it = ["nvcc", "-arch=native", "-lineinfo", "-shared", "-Xcompiler", "-fPIC", "-o", str(library)]
        subprocess.run([*compile_it, ROOT / "tests/gpu/kernels.cu"], check=True)
        os.environ.update(SUITE_KERNELS=str(library), CUPY_CACHE_IN_MEMORY="1")
        return folder, []
    (folder / "users").mkdir()
    (folder / "settings").write_text("gpus 2\n")
    (folder / "kernel.log").touch()
    build_standin("nvml", folder)
    kernels = str(build_standin("cuda", folder))
    os.environ.update(STANDIN=str(folder), LD_LIBRARY_PATH=str(folder), SUITE_KERNELS=kernels)
    return folder, ["--kernel-log", str(folder / "kernel.log")]


FOLDER, KERNEL_LOG = prepare()


@dataclass
class Finished:
    status: int
    output: str
    report: Json

    def named(self, confidence: str) -> list[str]:
        return [it["name"] for it in self.report["culprits"] if it["confidence"] == confidence]

    def triage(self) -> tuple[str, str | None]:
        """What triage makes of the command's own output."""
        own = self.output.rsplit("gpuwatch: ", 1)[0]
        answer = json.loads(subprocess.check_output([harness.BINARY, "triage", "--json", "-"], input=own, text=True))
        return answer["verdict"], answer["first_test"]

    def check(self, name: str, verdict: str, exact: Sequence[str], *conditions: object) -> None:
        report, suspects = self.report, self.named("suspect")
        ok = report["verdict"] == verdict and sorted(self.named("exact")) == sorted(exact) and all(conditions)
        blamed = f"exact {self.named('exact')}" + (
            f", {len(suspects)} suspects led by {suspects[0]}" if suspects else ""
        )
        counts = f"{len(report['victims'])} victims, {len(report['unrelated'])} unrelated, exit {self.status}"
        results.check(name, ok, f"{report['verdict']}: {blamed}, {counts}")
        if not ok:
            print(f"{conditions}\n{self.output[-1800:]}")


class Wrapped:
    def __init__(
        self, command: Sequence[str], *flags: str, suite: str = "python", prefix: Sequence[str] = (), **env: str
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(dir=FOLDER))
        self.scratch.chmod(0o777)
        self.report = self.scratch / "report.json"
        log = [] if "--kernel-log" in flags else KERNEL_LOG
        words = [*prefix, str(harness.BINARY), "run", *log, "--report", str(self.report), *flags, "--", *command]
        with (self.scratch / "output").open("w") as output:
            self.process = subprocess.Popen(
                words, cwd=FOLDER / suite, env={**os.environ, **env}, stdout=output, stderr=output
            )

    def output(self) -> str:
        return (self.scratch / "output").read_text(errors="replace")

    def finish(self) -> Finished:
        status = self.process.wait(timeout=400)
        return Finished(status, self.output(), json.loads(self.report.read_text()))


def scenario(function: Callable[[], None]) -> None:
    scenarios[function.__name__] = function


def standin_scenario(function: Callable[[], None]) -> None:
    if not REAL:
        scenario(function)


def pytest(bug: str, *arguments: str) -> Finished:
    return Wrapped([*PYTEST, *arguments], BUG=bug).finish()


@scenario
def pytest_faults() -> None:
    first_victim = "test_cascade.py::test_mul[0]"
    for name, bug in [("waited-for fault", "waited"), ("50 ms late kernel", "late"), ("device assert", "assert")]:
        run = pytest(bug)
        first_seen = first_victim if bug == "late" else SCATTER
        sorted_right = len(run.report["victims"]) == 5 and run.report["unrelated"] == [PLAIN]
        run.check(f"pytest: {name}", "gpu_fault", [SCATTER], sorted_right, run.triage() == ("gpu_fault", first_seen))
    run = pytest("passing", "-v")
    passed = f"{SCATTER} PASSED" in run.output and len(run.report["unrelated"]) == 2
    run.check("pytest: passing culprit", "gpu_fault", [SCATTER], passed, run.triage() == ("gpu_fault", first_victim))
    print(run.output[run.output.rindex("gpuwatch: ") :])
    pytest("passing", "-n2").check("pytest: xdist", "gpu_fault", [SCATTER])
    pytest("fixture").check("pytest: shared fixture", "gpu_fault", ["weights"])
    pytest("import").check("pytest: fault at import", "gpu_fault", ["import of test_cascade.py"])
    run = pytest("subprocess")
    run.check("pytest: subprocess", "gpu_fault", [SCATTER], not run.report["victims"])
    pytest("expected").check("pytest: expected fault", "not_gpu", [])
    run = Wrapped(PYTEST, "--fail-on-fault", BUG="silent").finish()
    run.check("pytest: all pass, --fail-on-fault", "gpu_fault", [SCATTER], run.status == 70)


@scenario
def pytest_fences() -> None:
    run = pytest("capture")
    run.check("pytest: graph capture is left alone", "clean", [], run.status == 0)
    run = Wrapped(PYTEST, BUG="slow", GPUWATCH_FENCE_SECONDS="0.1").finish()
    run.check("pytest: fence gives up", "gpu_fault", [], run.named("suspect")[0] == SCATTER)
    run = Wrapped([*PYTEST, "-v"], "--no-plugin", BUG="waited").finish()
    run.check("pytest: no plugin", "gpu_fault", [], SCATTER in run.named("suspect"), "caution" not in run.output)
    run = Wrapped(PYTEST, "--no-plugin", BUG="passing").finish()
    run.check("pytest: no plugin, no names", "gpu_fault", [], "names no test that passed" in run.output)
    run = Wrapped(PYTEST, "--isolate", "--isolate-repeats=1", BUG="passing").finish()
    kernel = run.report["faulting_kernel"] or ""
    run.check(
        "pytest: --isolate", "gpu_fault", [SCATTER], len(run.report["victims"]) == 5, not REAL or "scatter" in kernel
    )
    print(f"      {kernel}" if REAL else "", end="\n" * REAL)


@scenario
def unittest() -> None:
    command = [sys.executable, "-m", "unittest", "check_unittest"]
    run = Wrapped(command, "--isolate", BUG="passing").finish()
    victim = "check_unittest.Cascade.test_victim"
    run.check("unittest", "gpu_fault", ["check_unittest.Cascade.test_scatter"], run.report["victims"] == [victim])
    run = Wrapped(command, BUG="fixture").finish()
    set_up = "shared set-up or tear-down before check_unittest.Cascade.test_add"
    run.check("unittest: setUpClass", "gpu_fault", [set_up], "test_add" in (run.triage()[1] or ""))


@scenario
def cargo_test() -> None:
    built = os.environ.get("CARGO_SUITE")
    command = [str(Path(built).resolve())] if built else ["cargo", "test", "--offline", "--"]
    run = Wrapped([*command, "--test-threads=3"], "--isolate", suite="cargo").finish()
    sorted_right = run.report["unrelated"] == ["plain_failure"] and {"mul", "sub"} <= set(run.report["victims"])
    culprits = ["forgets_to_wait", "gathers_out_of_bounds"]
    run.check("cargo test: two culprits, --isolate", "gpu_fault", culprits, sorted_right, not run.named("suspect"))
    print(f"      {run.report['faulting_kernel']}" if REAL else "", end="\n" * REAL)
    run = Wrapped([*command, "--test-threads=1"], suite="cargo").finish()
    first_seen = run.triage() == ("gpu_fault", "gathers_out_of_bounds")
    run.check("cargo test: suspects", "gpu_fault", [], "forgets_to_wait" in run.named("suspect")[:3], first_seen)


@scenario
def nextest() -> None:
    archive = os.environ.get("NEXTEST_ARCHIVE")
    tests = [f"--archive-file={Path(archive).resolve()}", "--workspace-remap=."] if archive else ["--offline"]
    run = Wrapped(["cargo-nextest", "nextest", "run", *tests, "--no-fail-fast", JOBS], suite="cargo").finish()
    culprits = ["forgets_to_wait", "gathers_out_of_bounds"]
    first_seen = run.triage() == ("gpu_fault", "gathers_out_of_bounds")
    run.check("nextest", "gpu_fault", culprits, run.report["unrelated"] == ["plain_failure"], first_seen)


def build_with_cmake(frameworks: bool) -> None:
    for step in (["-S.", "-B.", f"-DFRAMEWORKS={frameworks}"], ["--build", ".", "-j2"]):
        subprocess.run(["cmake", *step], cwd=FOLDER / "cmake", check=True, stdout=subprocess.DEVNULL)


@scenario
def ctest() -> None:
    build_with_cmake(frameworks=False)
    run = Wrapped(["ctest", "--output-on-failure", JOBS], suite="cmake").finish()
    log_kept = "CUDA error" in (FOLDER / "cmake/Testing/Temporary/LastTest.log").read_text()
    unrelated, first_seen = run.report["unrelated"] == ["plain_failure"], run.triage() == ("gpu_fault", "scatter")
    run.check("ctest", "gpu_fault", ["scatter", "forgets_to_wait"], unrelated, first_seen, log_kept)


@scenario
def googletest_and_catch2() -> None:
    build_with_cmake(frameworks=True)
    run = Wrapped(["./googletest"], suite="cmake").finish()
    first_seen = run.triage() == ("gpu_fault", "Cascade.Mul")
    run.check("googletest: suspects", "gpu_fault", [], "Cascade.Scatter" in run.named("suspect"), first_seen)
    run = Wrapped(["./googletest"], "--isolate", suite="cmake").finish()
    run.check("googletest: --isolate", "gpu_fault", ["Cascade.Scatter"], len(run.report["victims"]) == 2)
    run = Wrapped(["./catch2", "--order", "decl"], suite="cmake").finish()
    first_seen = run.triage() == ("gpu_fault", "scatters")
    run.check("Catch2: suspects", "gpu_fault", [], run.named("suspect")[0] == "scatters", first_seen)
    run = Wrapped(["./catch2", "--order", "decl"], "--isolate", suite="cmake").finish()
    run.check("Catch2: --isolate", "gpu_fault", ["scatters"], run.report["unrelated"] == ["fails, plainly"])


@standin_scenario
def julia() -> None:
    hook = FOLDER / "gpuwatch.jl"
    hook.write_bytes(subprocess.check_output([harness.BINARY, "plugin", "julia"]))
    command = ["julia", "runtests.jl"]
    run = Wrapped(command, suite="julia", HOOK=str(hook)).finish()
    sorted_right = (run.report["victims"], run.report["unrelated"]) == (["left/mul", "left/sub"], ["right/plain"])
    run.check("Julia: hook, two workers", "gpu_fault", ["left/scatter"], sorted_right)
    run = Wrapped(command, suite="julia").finish()
    run.check(
        "Julia: output only", "gpu_fault", [], run.named("suspect") == ["mul"], run.triage() == ("gpu_fault", "mul")
    )
    rerun = ["--isolate", "--isolate-repeats=1", "--rerun", "julia runtests.jl {test}"]
    run = Wrapped(command, *rerun, suite="julia", HOOK=str(hook), GPUWATCH_FENCE="0").finish()
    run.check("Julia: --rerun", "gpu_fault", ["left/scatter"])
    run = Wrapped([*command, "endless"], suite="julia", HOOK=str(hook), GPUWATCH_FENCE_SECONDS="0.1").finish()
    run.check("Julia: fence gives up", "clean", [], run.status == 0)


@scenario
def two_runs() -> None:
    clean = Wrapped([*PYTEST, "-v"], "--fail-on-fault", BUG="none", PAUSE="3")
    wait_for("the clean run's GPU work", lambda: "test_host_only" in clean.output(), 60)
    pytest("passing").check("two runs: the one that faults", "gpu_fault", [SCATTER])
    run = clean.finish()
    saw_it = [it["tie"] for it in run.report["other_incidents"]] == ["neighbour"]
    run.check("two runs: the other", "clean", [], run.status == 0, saw_it)


def beside_faulting_neighbour(bug: str, *flags: str, prefix: Sequence[str] = (), **env: str) -> Finished:
    run = Wrapped([*PYTEST, "-v"], "--fail-on-fault", *flags, prefix=prefix, BUG=bug, PAUSE="1.5", **env)
    wait_for("the run's GPU work", lambda: "test_host_only" in run.output(), 60)
    fault = "import gpu, time; gpu.launch(faults=True); time.sleep(0.2)"
    subprocess.run([sys.executable, "-c", fault], cwd=FOLDER / "python", check=True, capture_output=True)
    return run.finish()


@scenario
def no_kernel_log() -> None:
    # The stand-in knows nothing of namespaces, so there the log is only missing.
    flags = [] if REAL else ["--kernel-log", "/nonexistent"]
    prefix = ["unshare", "--pid", "--fork", "--mount-proc", *NOBODY] if REAL else []
    env = {"HOME": str(FOLDER)} if REAL else {}
    run = beside_faulting_neighbour("passing", *flags, prefix=prefix, **env)
    run.check("no log, no daemon: own fault", "gpu_fault", [SCATTER], "NVML" in run.report["watched"])
    run = beside_faulting_neighbour("none", *flags, prefix=prefix, **env)
    run.check("no log, no daemon: neighbour's", "clean", [], run.status == 0, len(run.report["other_incidents"]) == 1)
    with Daemon(*KERNEL_LOG, prefix=as_service() if REAL else []) as daemon:
        daemon.wait_for_nvml()
        known = len(daemon.events())
        env["GPUWATCH_SOCKET"] = str(daemon.socket)
        run = beside_faulting_neighbour("passing", *flags, prefix=prefix, **env)
        stored = [(it["test"] or {}).get("name") for it in daemon.events()[known:]]
        by_daemon = run.report["watched"] == "the daemon" and len(run.report["incidents"]) == 1
        run.check("no log, daemon: own fault", "gpu_fault", [SCATTER], by_daemon, stored == [SCATTER, None])
        run = beside_faulting_neighbour("none", *flags, prefix=prefix, **env)
        hidden = [(it["tie"], it["redacted"]) for it in run.report["other_incidents"]] == [("neighbour", REAL)]
        run.check("no log, daemon: neighbour's", "clean", [], run.status == 0, hidden)

        plugin = subprocess.check_output([harness.BINARY, "plugin", "python"])
        (FOLDER / "python/gpuwatch_marks.py").write_bytes(plugin)
        alone = {**os.environ, **env, "BUG": "late"}
        command = [*prefix, *PYTEST, "-p", "gpuwatch_marks"]
        subprocess.run(command, cwd=FOLDER / "python", env=alone, capture_output=True, check=False)
        (FOLDER / "python/gpuwatch_marks.py").unlink()
        test = daemon.events()[-1]["test"] or {}
        results.check(
            "plugin without the wrapper", (test.get("name"), test.get("confidence")) == (SCATTER, "exact"), test
        )


@scenario
def other_endings() -> None:
    run = pytest("memory")
    held = {it["who"]: round(it["bytes"] / 2**30) for it in run.report["memory_holders"]}
    told = held.get("this test") == 2 and held.get("earlier tests") in (3, 4)
    run.check("out of memory", "out_of_memory", [], told, run.report["affected"] == [SCATTER])
    print(f"      GiB held: {held}")
    run = pytest("segfault")
    died_alike = run.status == -signal.SIGSEGV and run.report["running"] == [SCATTER]
    run.check("segfault with no GPU fault", "host_crash", [], died_alike, run.triage() == ("host_crash", SCATTER))
    run = pytest("none")
    run.check("clean suite", "clean", [], run.status == 0, run.triage() == ("clean", None))
    stopped = Wrapped([*PYTEST, "-v"], BUG="none", PAUSE="30")
    wait_for("the slow test", lambda: "test_host_only" in stopped.output(), 60)
    time.sleep(0.2)
    stopped.process.terminate()
    run = stopped.finish()
    named = run.report["running"] == ["test_cascade.py::test_host_only[0]"]
    run.check("stopped by a CI timeout", "interrupted", [], run.status == -signal.SIGTERM, named)


@standin_scenario
def driver_use() -> None:
    pytest("second-gpu").check("pytest: fault on a second GPU", "gpu_fault", [SCATTER])
    test = FOLDER / "python/test_no_cuda.py"
    test.write_text(
        "import gpu\n"
        "def test_first(): pass\n"
        "def test_not_loaded(): assert 'libcuda' not in open('/proc/self/maps').read(); gpu.standin()\n"
        "def test_not_initialised(): assert not gpu.standin().suite_initialized()\n"
    )
    run = Wrapped([*PYTEST[:-1], test.name]).finish()
    marked = len([it for it in run.report["tests"] if it["kind"] == "test" and it["pid"]]) == 3
    run.check("pytest: CUDA is not touched", "clean", [], marked)
    run = Wrapped(["env", "PYTHONPATH=/nowhere", *PYTEST[:-1], test.name]).finish()
    run.check("pytest: PYTHONPATH is replaced", "clean", [])


def main() -> None:
    for name in [word for word in sys.argv[1:] if not word.startswith("--")] or scenarios:
        scenarios[name]()
    shutil.rmtree(FOLDER)
    results.finish()


if __name__ == "__main__":
    main()
