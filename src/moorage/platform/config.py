"""The settings in `config.toml`, and the location of the store."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Struct

from moorage.core import codec, limits, times
from moorage.core.errors import InvalidInput
from moorage.platform import paths

CAPTURE_IS_OFF = "history.enabled is false, so nothing is captured unless you run `moorage sync`"

_SMALLEST_LIMIT = 200_000  # about what an empty store takes
_Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_Limit = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


def parse_size(text: str) -> int:
    """Parse a size such as 500MB or 2GiB into bytes."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{1,3})?) ?(?:([kmgt])(i?)b?|b?)", text.strip().lower(), re.ASCII)
    if not match:
        raise InvalidInput(f"cannot read {text!r} as a size", hint="Write it as 5000000, 500MB or 2GiB.")
    number, prefix, is_binary = match.groups()
    unit: int = (1024 if is_binary else 1000) ** " kmgt".index(prefix or " ")
    return round(float(number) * unit)


def check_size_limit(size: int) -> int:
    """Refuse a limit that is smaller than an empty store, since its unit must have been left out."""
    if 0 < size < _SMALLEST_LIMIT:
        hint = f'Add a unit, as in "{size}GB" or "{size}MB". To erase everything, use `moorage erase --all`.'
        raise InvalidInput(f"a limit of {size:,} bytes would erase all history", hint=hint)
    return size


def _check(parse: Callable[[str], int], text: str) -> None:
    try:
        parse(text)
    except InvalidInput as error:  # msgspec adds the table's name only to a plain ValueError
        raise ValueError(f"{error.message}. {error.hint}".rstrip(".")) from None


class PriceOverride(Struct, frozen=True, forbid_unknown_fields=True):
    """A model's prices in dollars per million tokens. Tokens of a kind that has no rate here stay unpriced."""

    input: _Dollars | None = None
    output: _Dollars | None = None
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None
    cache_write_1h: _Dollars | None = None


class HistorySettings(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True
    retention_days: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0
    max_bytes: Annotated[int, msgspec.Meta(ge=0)] | str = 0

    def __post_init__(self) -> None:
        _check(lambda text: check_size_limit(parse_size(text)), str(self.max_bytes))

    @property
    def size_limit(self) -> int:
        return parse_size(str(self.max_bytes))


class ServerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 7466
    tls_cert: str | None = None
    tls_key: str | None = None
    remote_actions: bool = False
    poll: bool = False
    record: bool = False
    upstream: tuple[str, ...] = ()
    sweep: bool = True
    sweep_every: str = "1h"

    def __post_init__(self) -> None:
        _check(times.parse_duration, self.sweep_every)


class SyncSettings(Struct, frozen=True, forbid_unknown_fields=True):
    hosts: tuple[str, ...] = ()
    homes: tuple[str, ...] = ()
    ssh: tuple[str, ...] = ("ssh",)
    every: str = "5m"

    def __post_init__(self) -> None:
        _check(times.parse_duration, self.every)


class PushSettings(Struct, frozen=True, forbid_unknown_fields=True):
    url: str | None = None
    projects: tuple[str, ...] = ()
    all: bool = False
    redact: bool = True
    every: str = "30s"

    def __post_init__(self) -> None:
        _check(times.parse_duration, self.every)

    @property
    def selected_projects(self) -> list[str] | None:
        """The projects to push, or None for all of them."""
        return None if self.all else list(self.projects)


class RunSettings(Struct, frozen=True, forbid_unknown_fields=True):
    agent: str = "claude"
    socket: str | None = None
    on_waiting: str | None = None
    bell: bool = False
    webhook: Annotated[str, msgspec.Meta(pattern="^https?://")] | None = None
    on_limit: str = "none"
    limit_tries: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 5
    limit_margin: str = "30s"
    remote_command: str | None = None
    grace: str = "5s"
    retention: str = "7d"
    confirm_after: str = "1m"

    def __post_init__(self) -> None:
        for length in (self.grace, self.retention, self.confirm_after, self.limit_margin):
            _check(times.parse_duration, length)

    @property
    def has_alerts(self) -> bool:
        return bool(self.on_waiting or self.bell or self.webhook)


class ProjectSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One project's overrides of the settings for new worktrees."""

    copy: list[str] | None = None
    setup: str | None = None


class WorktreeSettings(Struct, frozen=True, forbid_unknown_fields=True):
    folder: str | None = None
    copy: list[str] = []
    setup: str | None = None
    disposable: list[str] = []


class Budget(Struct, frozen=True, forbid_unknown_fields=True):
    """Limits in dollars at API prices."""

    daily: _Limit | None = None
    weekly: _Limit | None = None
    monthly: _Limit | None = None


class BudgetSettings(Struct, frozen=True, forbid_unknown_fields=True):
    daily: _Limit | None = None
    weekly: _Limit | None = None
    monthly: _Limit | None = None
    on_crossed: str | None = None
    projects: dict[str, Budget] = {}

    @property
    def is_set(self) -> bool:
        return bool(self.daily or self.weekly or self.monthly or self.projects)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    store: str | None = None
    user: str | None = None
    prices: dict[str, PriceOverride] = {}
    history: HistorySettings = HistorySettings()
    server: ServerSettings = ServerSettings()
    sync: SyncSettings = SyncSettings()
    push: PushSettings = PushSettings()
    budget: BudgetSettings = BudgetSettings()
    runs: RunSettings = RunSettings()
    worktrees: WorktreeSettings = WorktreeSettings()
    projects: dict[str, ProjectSettings] = {}


class Config(Struct, frozen=True):
    """The loaded settings, and the paths that they came from."""

    home: Path  # the folder of the store and other data
    file: Path
    settings: Settings
    named_store: str | None  # from --store or MOORAGE_STORE; only an explicit sync writes to such a store

    @property
    def store(self) -> str:
        if self.named_store:
            return os.path.expanduser(self.named_store)
        if configured := self.settings.store:
            return configured if "://" in configured else str(self.path(configured))
        return str(self.home / "store.db")

    @property
    def absolute_store(self) -> str:
        return self.store if "://" in self.store else os.path.abspath(self.store)

    @property
    def has_store(self) -> bool:
        """Whether the store exists. A store on a database server is assumed to."""
        return "://" in self.store or os.path.exists(self.store)

    @property
    def history_enabled(self) -> bool:
        """Whether history may be stored without an explicit sync."""
        return self.settings.history.enabled

    def path(self, configured: str) -> Path:
        """Resolve a path from the settings, relative to the folder of `config.toml`."""
        return self.file.parent / os.path.expanduser(configured)


def load(store: str | None = None) -> Config:
    """Read the settings. A `store` given here overrides the environment, which overrides the file."""
    return load_from(*paths.moorage_folders(), store or os.environ.get("MOORAGE_STORE") or None)


def load_from(home: Path, settings_folder: Path, store: str | None = None) -> Config:
    file = settings_folder / "config.toml"
    return Config(home, file, _read_settings(file), store)


def user_name(config: Config) -> str:
    """Return the name under which this person's sessions are pushed."""
    import getpass

    try:
        name = os.environ.get("MOORAGE_USER") or config.settings.user or getpass.getuser()
    except (KeyError, OSError):
        name = ""
    if not (name.isprintable() and 0 < len(name) <= 100):
        raise InvalidInput(f"{name!r:.60} cannot be your name on a team's store", hint=f"Set `user` in {config.file}.")
    return name


def _read_settings(file: Path) -> Settings:
    try:
        with file.open("rb") as opened:
            data = opened.read(limits.CONFIG_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}", hint="Fix the file, or remove it.") from None

    if len(data) > limits.CONFIG_BYTES:
        raise InvalidInput(f"{file} is larger than {limits.CONFIG_BYTES >> 20} MiB", hint="Fix the file, or remove it.")

    import tomllib

    try:
        table = tomllib.loads(codec.as_text(data, "strict"))
        _refuse_unknown_keys(file, table, Settings, "")
        prices = table.get("prices")
        for model, rates in prices.items() if isinstance(prices, dict) else ():
            try:
                msgspec.convert(rates, PriceOverride)
            except ValueError as error:
                hint = "A price is a number of dollars, without quotes, such as 0.25."
                raise InvalidInput(f"{file} has a bad price for {model}: {error}", hint=hint) from None
        return msgspec.convert(table, Settings)
    except InvalidInput:
        raise
    except ValueError as error:
        raise InvalidInput(f"{file} is not valid: {error}", hint="Fix that setting, or remove it.") from None


def _refuse_unknown_keys(file: Path, table: Any, shape: type[Struct], prefix: str) -> None:
    for key, value in table.items() if isinstance(table, dict) else ():
        if key in shape.__struct_fields__:
            kind = shape.__annotations__[key]
            if _is_table(kind):
                _refuse_unknown_keys(file, value, kind, f"{prefix}{key}.")
            elif isinstance(value, dict):
                item_shape = next(filter(_is_table, get_args(kind)), None)
                if item_shape:
                    for name, item in value.items():
                        _refuse_unknown_keys(file, item, item_shape, f"{prefix}{key}.{name}.")
            continue
        from difflib import get_close_matches

        if shape in (PriceOverride, ProjectSettings, Budget) and isinstance(value, dict):
            section = "budget.projects" if shape is Budget else prefix.partition(".")[0]
            name = prefix.removeprefix(f"{section}.")
            hint = f'Put quotes around a name that has a dot: [{section}."{name}{key}"]'
        else:
            hint = f"Did you mean {prefix}{get_close_matches(key, shape.__struct_fields__, 1, 0)[0]}?"
        raise InvalidInput(f"{file} has an unknown setting, {prefix}{key}", hint=hint)


def _is_table(kind: object) -> bool:
    return type(kind) is type(Struct)
