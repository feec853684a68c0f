"""Running a command on this terminal as a child, so that keys and signals act as if it had been started directly."""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

if sys.platform == "win32":
    import subprocess

    @contextmanager
    def started(
        program: str, arguments: Sequence[str] | str, environment: Mapping[str, str]
    ) -> Iterator[Callable[[], int]]:
        # The console gives Ctrl+C to the command too, which decides what it means.
        previous = signal.signal(signal.SIGINT, lambda *arguments: None)
        try:
            with subprocess.Popen(arguments, env=environment) as process:
                yield process.wait
        finally:
            signal.signal(signal.SIGINT, previous)

else:
    _FORWARDED_SIGNALS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}

    @contextmanager
    def started(
        program: str, arguments: Sequence[str] | str, environment: Mapping[str, str]
    ) -> Iterator[Callable[[], int]]:
        """Start a program, and yield a function that waits for its exit status, which is negative for a signal."""
        # From here on, signals are blocked and this thread waits for them. The threads that it starts inherit the mask.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED_SIGNALS, signal.SIGCHLD})
        signal.signal(signal.SIGCHLD, lambda *arguments: None)  # an ignored signal may never become pending
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        try:
            pid = os.posix_spawn(program, list(arguments), environment, setsigmask=mask, setsigdef=ignored_by_python)
            yield lambda: _wait_for(pid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _wait_for(pid: int) -> int:
        """Wait for the command to exit, forwarding signals to it, and return its exit status."""
        while True:
            ended, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            if ended and not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if ended:  # the command has suspended itself, and the shell is waiting for this process
                if _is_in_foreground():
                    os.kill(os.getpid(), signal.SIGTSTP)
                    os.kill(pid, signal.SIGCONT)
                continue
            number, is_from_terminal = _next_signal()
            if number != signal.SIGCHLD and not is_from_terminal:  # the terminal signals the command directly
                os.kill(pid, number)

    def _next_signal() -> tuple[int, bool]:
        """Wait for a signal. Return its number, and whether it came from a key pressed at the terminal."""
        wanted = {*_FORWARDED_SIGNALS, signal.SIGCHLD}
        keyboard_signals = (signal.SIGINT, signal.SIGQUIT)
        if hasattr(signal, "sigwaitinfo"):
            info = signal.sigwaitinfo(wanted)
            return info.si_signo, info.si_signo in keyboard_signals and info.si_pid == 0
        number = signal.sigwait(wanted)  # macOS does not report the sender
        return number, number in keyboard_signals and _is_in_foreground()

    def _is_in_foreground() -> bool:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        return False
