"""Where requests go. That is settled before any request comes, and none has a say in it."""

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from moorage.core.errors import InvalidInput

# Each dialect's variable, and its vendor's base URL.
DIALECTS = {
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
}


def parse_flags(flags: Iterable[str]) -> dict[str, str]:
    chosen = {}
    for dialect, _, url in (flag.partition("=") for flag in flags):
        if dialect not in DIALECTS:
            raise InvalidInput("--upstream takes DIALECT=URL", hint=f"The dialects are {', '.join(DIALECTS)}.")
        url = checked(url, f"--upstream {dialect}")
        chosen[dialect] = url + "/v1" * (dialect == "openai" and not urlsplit(url).path)
    return chosen


def checked(url: str, source: str) -> str:
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isascii()
    except ValueError:
        is_usable = False
    if not is_usable or "?" in url or "#" in url or "@" in parts.netloc or not url.isprintable() or " " in url:
        hint = "Write it as https://HOST[:PORT][/PATH], with no user, password or query."
        raise InvalidInput(f"the base URL in {source} cannot be used", hint=hint)  # not quoted: it may hold a key
    return url.rstrip("/")


class Upstreams:
    """Routes under one secret prefix, each with its upstream."""

    def __init__(self, prefix: str, flags: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self.prefix, self._flags = prefix, flags
        self.routes = {
            dialect: flags.get(dialect) or checked(environment.get(variable) or vendor, variable)
            for dialect, (variable, vendor) in DIALECTS.items()
        }

    def variables(self) -> dict[str, str]:
        return {variable: f"{self.prefix}/{dialect}" for dialect, (variable, _) in DIALECTS.items()}

    def add(self, dialect: str, configured: str | None) -> str:
        """Return the route for an agent whose own settings name that base URL, or none."""
        if dialect in self._flags or not configured:
            return dialect
        self.routes[route := f"{dialect}{len(self.routes)}"] = checked(configured, "the agent's settings")
        return route
