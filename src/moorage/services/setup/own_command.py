"""The command with which an agent can start this Moorage, on this store."""

import os
import sys
from pathlib import Path

from moorage.core.errors import Refused
from moorage.platform import programs, systems
from moorage.platform.config import Config
from moorage.services.background_service import store_name

_FOLDER_VARIABLES = ("MOORAGE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


def own_command(config: Config) -> list[str]:
    """Return the command. It carries the variables that say where the store is, as some agents clear them."""
    names = ["MOORAGE_HOME"] if os.environ.get("MOORAGE_HOME") else _FOLDER_VARIABLES
    variables = [f"{name}={Path(os.environ[name]).expanduser().absolute()}" for name in names if os.environ.get(name)]
    if config.named_store:
        if store_name(config) != config.store:
            hint = f"Set `store` in {config.file}, and leave out --store and MOORAGE_STORE."
            raise Refused("the store's URL has credentials, which do not belong in an agent's settings", hint=hint)
        variables.append(f"MOORAGE_STORE={config.absolute_store}")
    if variables and not systems.HAS_ENV_PROGRAM:
        return [sys.executable, "-P", "-m", "moorage.cli.with_variables", *variables]
    return ["env", *variables, *_program()] if variables else _program()


def _program() -> list[str]:
    return programs.own_script("moorage") or [sys.executable, "-P", "-m", "moorage"]
