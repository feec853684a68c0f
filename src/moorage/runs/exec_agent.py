"""The script that reads a launch's command and environment from a private pipe, and then executes the agent.

The pipe keeps the environment and the prompt off tmux's command line and off the disk. The launch is sent only once the
pane is recorded: if the sender dies before that, nothing starts, and the pane removes itself.

The script runs without site packages.
"""

import json
import os
import signal
import sys

assert sys.platform != "win32"  # this program is never started there

_FROM_TMUX = ("TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TMUX", "TMUX_PANE")


def main(pipe: str, tmux: str) -> None:
    try:
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as source:
            os.symlink(str(os.getpid()), f"{pipe}.pid")
            os.unlink(pipe)
            os.set_blocking(source.fileno(), True)
            launch = json.loads(source.read())
    except (OSError, ValueError):
        os.execv(tmux, [tmux, "kill-pane", "-t", os.environ["TMUX_PANE"]])
    environment = launch["environment"] | {name: os.environ[name] for name in _FROM_TMUX if name in os.environ}
    os.umask(launch["umask"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):  # ignored by Python or the shell
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(launch["cwd"])
        os.execve(launch["command"][0], launch["command"], environment)
    except OSError as error:
        print(f"cannot start {launch['command'][0]} in {launch['cwd']}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
