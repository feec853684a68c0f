"""Reading Codex's settings, to find the provider and base URL that a launch would use."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from moorage.core import codec
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record, as_dict, as_string
from moorage.platform import app_folders

_CHATGPT = "https://chatgpt.com/backend-api/codex"


def base_url_setting(home: Path, arguments: Sequence[str]) -> tuple[str, str | None]:
    """Return the name and value of the setting that holds the base URL. The value is None for the vendor's API."""
    settings = _read_toml(_system_settings()) | _read_toml(home / "config.toml")
    overrides: dict[str, object] = {}
    for flag, value in pairwise(word for argument in arguments for word in _split(argument)):
        if flag in ("-p", "--profile"):
            overrides["profile"] = value
        elif flag in ("-c", "--config"):
            try:
                overrides |= _flatten(tomllib.loads(value))
            except ValueError:  # Codex takes such a value as text
                overrides[value.partition("=")[0].strip()] = value.partition("=")[2].strip()
    if profile_name := as_string((settings | overrides).get("profile")):
        settings |= _read_toml(home / f"{profile_name}.config.toml")
    prefix = f"profiles.{profile_name}."
    settings |= {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}
    settings |= overrides
    provider = as_string(settings.get("model_provider")) or "openai"
    name = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    url = as_string(settings.get(name))
    if "--oss" in arguments or not (url or provider == "openai"):
        hint = "Give that provider a base_url in config.toml, or run it without the proxy."
        # A wrong guess could send requests to the vendor.
        raise InvalidInput("cannot tell where Codex's requests go", hint=hint)
    return name, url or (_CHATGPT if _has_chatgpt(home) else None)


def provider(home: Path) -> str:
    """Return the provider that a launch without flags would use."""
    settings = _read_toml(_system_settings()) | _read_toml(home / "config.toml")
    profile_provider = settings.get(f"profiles.{as_string(settings.get('profile'))}.model_provider")
    return as_string(profile_provider or settings.get("model_provider")) or "openai"


def _system_settings() -> Path:
    if app_folders.system(os.environ) == "windows":
        return Path(os.environ.get("PROGRAMDATA") or "C:/ProgramData", "OpenAI/Codex/config.toml")
    return Path("/etc/codex/config.toml")


def _read_toml(file: Path) -> dict[str, object]:
    with suppress(OSError, ValueError):  # Codex will refuse it itself
        return _flatten(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    return {}


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith(("--config=", "--profile=")) else [word]


def _flatten(settings: Record, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in settings.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _has_chatgpt(home: Path) -> bool:
    """Tell whether Codex is signed in with a ChatGPT subscription, whose requests go to another URL."""
    with suppress(OSError, ValueError):
        login = as_dict(codec.decode((home / "auth.json").read_bytes()))
        return login.get("auth_mode", "chatgpt" if login.get("tokens") else None) == "chatgpt"
    return False
