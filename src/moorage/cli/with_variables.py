"""Does for Moorage what `env` does, which Windows lacks: `python -m moorage.cli.with_variables NAME=VALUE… COMMAND`."""

import os
import sys

from moorage.cli import main_and_end_process

if __name__ == "__main__":
    while sys.argv[1:] and "=" in sys.argv[1]:
        name, _, value = sys.argv.pop(1).partition("=")
        os.environ[name] = value
    main_and_end_process()
