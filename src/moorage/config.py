"""Where Moorage keeps things, and the settings in `config.toml`."""

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from moorage.errors import InvalidInput

_Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class PriceOverride(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. Tokens of a kind that has no rate here stay unpriced."""

    input: _Dollars | None = None
    output: _Dollars | None = None
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None
    cache_write_1h: _Dollars | None = None


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    store: str | None = None
    prices: dict[str, PriceOverride] = {}


class Config(Struct, frozen=True):
    home: Path  # the store and other data
    file: Path
    settings: Settings
    named_store: str | None  # from --store or MOORAGE_STORE; only an explicit sync feeds such a store

    @property
    def store(self) -> str:
        if self.named_store:
            return os.path.expanduser(self.named_store)
        if configured := self.settings.store:
            return configured if "://" in configured else str(self.file.parent / os.path.expanduser(configured))
        return str(self.home / "store.db")


def load(store: str | None = None) -> Config:
    """Read the settings. A `store` given here beats the environment, which beats the file."""
    if chosen := os.environ.get("MOORAGE_HOME"):
        home = settings_folder = Path(chosen).expanduser().absolute()
    else:
        import platformdirs

        home, settings_folder = platformdirs.user_data_path("moorage"), platformdirs.user_config_path("moorage")
    file = settings_folder / "config.toml"
    return Config(home, file, _read_settings(file), store or os.environ.get("MOORAGE_STORE") or None)


def machine_name() -> str:
    return os.uname().nodename.removesuffix(".local")


def _read_settings(file: Path) -> Settings:
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}", hint="Fix the file, or remove it.") from None

    import tomllib

    try:
        table = tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
        _refuse_unknown_keys(file, table, Settings, "")
        prices = table.get("prices")
        for model, rates in prices.items() if isinstance(prices, dict) else ():
            _refuse_unknown_keys(file, rates, PriceOverride, f"prices.{model}.")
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
            continue
        from difflib import get_close_matches

        if shape is PriceOverride and isinstance(value, dict):
            hint = f'Put quotes around a model name that has a dot: [prices."{prefix.split(".", 1)[1]}{key}"]'
        else:
            hint = f"Did you mean {prefix}{get_close_matches(key, shape.__struct_fields__, 1, 0)[0]}?"
        raise InvalidInput(f"{file} has an unknown setting, {prefix}{key}", hint=hint)
