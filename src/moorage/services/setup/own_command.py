"""The command with which an agent can start this Moorage, on this store."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from moorage.core.errors import Refused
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
    if variables and sys.platform == "win32":
        return [sys.executable, "-P", "-m", "moorage.cli.with_variables", *variables]
    return ["env", *variables, *_program()] if variables else _program()


def _program() -> list[str]:
    script = Path(sysconfig.get_path("scripts"), "moorage.exe" if sys.platform == "win32" else "moorage")
    if not script.is_file():
        return [sys.executable, "-P", "-m", "moorage"]
    if sys.platform == "win32":  # which would look for a bare name in the current folder first
        return [str(script)]
    # A virtual environment is on the PATH only while it is active, so it does not count.
    lasting = [folder for folder in os.get_exec_path() if os.path.isabs(folder) and Path(folder) != script.parent]
    found = shutil.which("moorage", path=os.pathsep.join(lasting))
    return ["moorage"] if found and script.samefile(found) else [str(script)]
