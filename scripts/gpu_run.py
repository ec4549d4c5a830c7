"""Runs the GPU's tests, then each GPU benchmark beside its peer, and prints the figures against their targets.

Compiling and other preparation run beside the tests. After that, each suite has the machine to itself in turn.
A stage fails if a check fails or a benchmark is skipped, and the others still run. A missed target is only reported.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SUITES = sorted(path.stem.removeprefix("test_") for path in (ROOT / "benchmarks").glob("test_*.py"))
# The ranks need room for their contexts, and the large solves fill the card: by then, the other processes have ended.
LAST = ["gpu_mpi", "gpu_large_solves"]
STAGES = ["tests", *(suite for suite in SUITES if suite.startswith("gpu") and suite not in LAST), *LAST]
# These suites' own processes begin with torch.compile, which takes as long as our kernels do.
COMPILED_AHEAD = {"gpu_gpt2": "test_decode", "gpu_llama": "test_decode or SmolLM2"}
PYTEST = "-m", "pytest"
OPTIONS = "--require-gpu", "-q", "-rsfE", "--durations=12"
NO_TESTS = 5  # pytest's exit status
DAY = 86400
GRACE = 3  # seconds for an interrupted pytest to report its failures


def file_of(suite: str) -> str:
    return f"benchmarks/test_{suite}.py"


def send(process: subprocess.Popen[str], sign: signal.Signals) -> None:
    """To what it has started, too."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, sign)


def stop(process: subprocess.Popen[str]) -> None:
    send(process, signal.SIGKILL)
    process.wait()


class Run:
    def __init__(self, out: Path, limit: float, cleanup: ExitStack) -> None:
        self.out = out
        self.figures = out / "figures"
        self.limit = limit
        self.cleanup = cleanup
        self.started = self.lap = time.monotonic()
        self.lines: list[str] = []
        self.failed: list[str] = []
        self.environment = {"HF_HUB_OFFLINE": "1", **os.environ, "PYTHONUNBUFFERED": "1"}
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.figures.mkdir(parents=True, exist_ok=True)
        for old in out / "tests.log", out / "benchmarks.log", out / "report.md", *self.figures.glob("*.json"):
            old.unlink(missing_ok=True)

    def start(self, log: str, *arguments: str, **pipes: Any) -> subprocess.Popen[str]:
        with (self.out / f"{log}.log").open("a") as file:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **pipes}
            process = subprocess.Popen(
                [sys.executable, *arguments], cwd=ROOT, env=self.environment, process_group=0, text=True, **streams
            )
        self.cleanup.callback(stop, process)
        return process

    def seconds_allowed(self) -> float:
        """One stage that hangs leaves time for the others."""
        return max(min(self.started + self.limit, self.lap + self.limit / 2) - GRACE - time.monotonic(), 0)

    def problem_of(self, process: subprocess.Popen[str], message: str | None = None, *allowed: int) -> str:
        try:
            process.communicate(message, self.seconds_allowed())
        except subprocess.TimeoutExpired:
            send(process, signal.SIGINT)
            time.sleep(GRACE)
            stop(process)
            return "out of time"
        return "" if process.returncode in (0, *allowed) else f"exit status {process.returncode}"

    def end_stage(self, name: str, problem: str = "") -> None:
        now = time.monotonic()
        verdict = f"  FAILED: {problem}" if problem else ""
        self.lines.append(f"{name:22} {now - self.lap:4.0f} s, {now - self.started:4.0f} s in all{verdict}")
        self.failed += [name] if problem else []
        self.lap = now
        print(self.lines[-1], flush=True)
        with (self.out / "benchmarks.log").open("a") as file:
            print(f"\n#### {self.lines[-1]}\n", file=file)

    def test(self, marker: str, *options: str) -> str:
        command = *PYTEST, *OPTIONS, "-p", "no:benchmark", "--gpu-only", "-m", marker, *options
        return self.problem_of(self.start("tests", *command), None, NO_TESTS)

    def timing(self, suite: str) -> list[str]:
        return [file_of(suite), *OPTIONS, "--record", f"--results={self.figures}", "--benchmark-columns=median,min,max"]

    def rehearse(self, suite: str) -> subprocess.Popen[str]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return self.start("benchmarks", "benchmarks/rehearsed.py", *self.timing(suite), **pipes)

    def is_ready(self, rehearsal: subprocess.Popen[str]) -> bool:
        assert rehearsal.stdout
        if select.select([rehearsal.stdout], [], [], self.seconds_allowed())[0] and rehearsal.stdout.readline():
            return True
        stop(rehearsal)
        return False

    def time_suite(self, suite: str, rehearsed: subprocess.Popen[str] | None) -> str:
        if not self.seconds_allowed():
            return "out of time"
        if rehearsed:
            problem = self.problem_of(rehearsed, "go\n")
        else:
            problem = self.problem_of(self.start("benchmarks", *PYTEST, *self.timing(suite)))
        runs = [run for path in self.figures.glob("*.json") for run in json.loads(path.read_text())["runs"]]
        return problem or ("" if any(run["suite"] == suite and run["whole"] for run in runs) else "some were skipped")

    def do(self, stages: list[str]) -> None:
        rehearsals = {suite: self.rehearse(suite) for suite in stages if suite != "tests"}
        compiling = [
            self.start("benchmarks", *PYTEST, file_of(suite), "-q", "--benchmark-disable", "-k", tests, "-n", "3")
            for suite, tests in COMPILED_AHEAD.items()
            if suite in stages
        ]
        if "tests" in stages:
            workers = min(max(len(os.sched_getaffinity(0)) * 3 // 4, 1), 12)
            self.end_stage("tests", self.test("not alone", "-n", str(workers), "--dist", "worksteal"))
        ready = {suite: process for suite, process in rehearsals.items() if self.is_ready(process)}
        for process in compiling:
            self.problem_of(process)  # the timed run shows a failure again
        self.end_stage("rest of the rehearsal")
        if "tests" in stages:
            self.end_stage("tests that run alone", self.test("alone"))
        for suite in rehearsals:
            self.end_stage(suite, self.time_suite(suite, ready.get(suite)))

    def report(self) -> str:
        lines = [line for log in self.out.glob("*.log") for line in log.read_text(errors="replace").splitlines()]
        failures = dict.fromkeys(line[:200] for line in lines if line.startswith(("FAILED ", "ERROR ")))
        command = sys.executable, "benchmarks/tables.py", self.figures
        tables = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
        text = "\n".join([*failures, "", tables])
        (self.out / "report.md").write_text("\n".join(["```", *self.lines, "```", text]))
        return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any suite; the default is {' '.join(STAGES)}")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-run", help="for the logs, figures and report")
    parser.add_argument("--limit", type=float, default=DAY, metavar="SECONDS", help="stop in time, and report")
    parser.add_argument("--record", action="store_true", help="update benchmarks/results/ and the pages made from it")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - {"tests", *SUITES}:
        parser.error(f"no stage {', '.join(sorted(unknown))}: choose from tests, {', '.join(SUITES)}")
    stages = list(dict.fromkeys(arguments.stages)) or STAGES
    check = (
        sys.executable,
        "-c",
        "from numba_fem.runtime.device.choice import why_no_gpu; raise SystemExit(why_no_gpu())",
    )
    if set(stages) & set(STAGES) and subprocess.run(check, cwd=ROOT).returncode:
        parser.exit(1, "These stages need a usable GPU.\n")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        run = Run(arguments.out.resolve(), arguments.limit, cleanup)
        try:
            run.do(stages)
        except KeyboardInterrupt:
            run.end_stage("the rest", "interrupted")
    report = run.report()
    recording = sys.executable, str(ROOT / "benchmarks/page.py"), *map(str, run.figures.glob("*.json"))
    if arguments.record and subprocess.run(recording).returncode:
        run.end_stage("recording", "see above")
    print(report, flush=True)
    if run.failed:
        print(f"Failed: {', '.join(run.failed)}. The logs are in {run.out}.", file=sys.stderr)
    return int(bool(run.failed))


if __name__ == "__main__":
    sys.exit(main())
