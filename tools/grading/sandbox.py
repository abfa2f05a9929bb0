"""A student's process, confined by bubblewrap, with limits on time, memory and processes."""

import contextlib
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

import advhelpers
from advhelpers import data
from tools.project import ROOT

MEMORY_BYTES = 4 << 30
DISK_BYTES = 256 << 20
REPLY_BYTES = 256 << 20
MAX_PROCESSES = 32
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
PACKAGE, PROGRAM = Path(advhelpers.__file__).parent, Path(__file__).with_name("student.py")
STOPPING = threading.Event()  # set to abandon every running process
BUBBLEWRAP_ADVICE = (
    "On Linux, install the package bubblewrap (0.8 or later) and allow user namespaces. Elsewhere, "
    "use Gradescope or a Linux virtual machine. On a throwaway machine that holds nothing private, "
    "UNCONFINED=1 grades without confinement."
)


class ProcessLost(Exception):
    """The process is gone, for the reason given."""


@dataclass(frozen=True)
class Sandbox:
    private: tuple[Path, ...]  # hidden even where they lie inside a system folder
    confined: bool = True
    user: int | None = None  # inside a container, an account without rights does bubblewrap's job
    data_folder: Path = field(default_factory=data.fashion_mnist_folder)

    def command(self) -> list[str]:
        """Return what to put before a command in order to confine it."""
        if not self.confined:
            return []
        python = sys.prefix, sys.base_prefix, PACKAGE, PROGRAM
        data_files = [*self.data_folder.glob("*ubyte"), *self.data_folder.glob("*ubyte.gz")]
        mounts = {
            Path(p): ["--ro-bind-try", p, p] for p in map(str, (*SYSTEM, *python, *data_files))
        }
        for path in (ROOT, Path.home(), *self.private):
            if any(path.is_relative_to(shown) for shown in mounts if mounts[shown][0] != "--tmpfs"):
                cover = (
                    ["--size", "4096", "--tmpfs"] if path.is_dir() else ["--ro-bind", "/dev/null"]
                )
                mounts[path] = [*cover, str(path)]
        command = ["bwrap", "--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
        command += ["--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"]
        for scratch in ("/tmp", "/dev/shm"):
            command += ["--size", str(DISK_BYTES), "--tmpfs", scratch]
        for path in sorted(mounts):  # a folder before what lies inside it
            command += mounts[path]
        return [*command, "--chdir", "/tmp", "--remount-ro", "/dev", "--remount-ro", "/", "--"]

    def _options(self, scratch: str) -> dict[str, Any]:
        threads = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
        environment = dict.fromkeys((*threads, "TF_NUM_INTEROP_THREADS"), "1") | {
            "HOME": "/tmp" if self.confined else scratch,
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "USER": "student",
            "MPLBACKEND": "agg",
            "FASHION_MNIST_DIR": str(self.data_folder),
            "HF_HUB_OFFLINE": "1",
            "PIP_NO_INDEX": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        options = {"env": environment, "cwd": scratch, "stdin": subprocess.DEVNULL}
        if self.user is None:
            return options
        shutil.chown(scratch, self.user)
        return options | {"user": self.user, "group": self.user, "extra_groups": []}

    def obstacle(self) -> str:
        """Say why student code cannot be run here, or return ""."""
        if self.confined and not shutil.which("bwrap"):
            return f"bubblewrap is not installed. {BUBBLEWRAP_ADVICE}"
        load = "from advhelpers import data; data.fashion_mnist('test')"
        python = [sys.executable, "-I", "-c"]
        trials = {
            f"bubblewrap does not work ({{}}). {BUBBLEWRAP_ADVICE}": ["/bin/true"],
            f"{sys.executable} does not start in the sandbox ({{}}).": [*python, "import IPython"],
            "advhelpers or Fashion-MNIST cannot be loaded in the sandbox ({}).": [
                *python,
                f"import sys; sys.path.append({str(PACKAGE.parent)!r}); {load}",
            ],
        }
        for message, command in trials.items():
            with tempfile.TemporaryDirectory() as scratch:
                options = self._options(scratch)
                options.update(capture_output=True, text=True)
                try:
                    trial = subprocess.run([*self.command(), *command], **options)
                except OSError as error:
                    return message.format(error)
            if trial.returncode:
                return message.format(trial.stderr.strip().rpartition("\n")[2])
        return ""

    @contextlib.contextmanager
    def process(self) -> Iterator["Process"]:
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryDirectory(prefix="grade-", ignore_cleanup_errors=True) as name:
            arguments = PROGRAM, theirs.fileno(), MEMORY_BYTES, DISK_BYTES, PACKAGE.parent
            with theirs:
                child = psutil.Popen(
                    [*self.command(), sys.executable, "-I", *map(str, arguments)],
                    pass_fds=[theirs.fileno()],
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                    **self._options(name),
                )
            process = Process(child, ours)
            (watchdog := threading.Thread(target=process.watch)).start()
            try:
                yield process
            finally:
                process.ended.set()
                watchdog.join()
                process.connection.close()
                child.wait()


class Process:
    """Requests go in pickled, and replies come back as bytes that are never unpickled."""

    def __init__(self, child: psutil.Popen, line: socket.socket) -> None:
        self.child, self.line, self.connection = child, line, Connection(line.dup().detach())
        self.ended, self.cause = threading.Event(), ""
        self.seconds = self.deadline = float("inf")

    def exchange(self, request: Any, seconds: float) -> bytes:
        message = pickle.dumps(request)
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        try:
            self.connection.send_bytes(message)
            reply = self.connection.recv_bytes(REPLY_BYTES)
        except (OSError, EOFError, ValueError):
            reply = b""
        self.deadline = float("inf")
        if STOPPING.is_set():
            raise KeyboardInterrupt
        if not reply:
            raise ProcessLost(self.cause or self._excess() or "killed the kernel")
        return reply

    def watch(self) -> None:
        """End the process when it is done with or over a limit, which also ends a waiting read."""
        while not (self.cause or STOPPING.is_set() or self.ended.wait(0.2)):
            self.cause = self._excess()
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                member.kill()
        self.line.shutdown(socket.SHUT_RDWR)

    def _family(self) -> list[psutil.Process]:
        try:
            return [self.child, *self.child.children(recursive=True)]
        except psutil.Error:
            return []

    def _excess(self) -> str:
        family, used = self._family(), 0
        with contextlib.suppress(psutil.Error):
            used = sum(member.memory_info().rss for member in family)
        excesses = {
            "started too many processes": len(family) > MAX_PROCESSES,
            "ran out of memory": used > MEMORY_BYTES,
            f"ran for over {self.seconds:g} s": time.monotonic() > self.deadline,
            "killed the kernel": self.child.poll() is not None,
        }
        return next((cause for cause, present in excesses.items() if present), "")
