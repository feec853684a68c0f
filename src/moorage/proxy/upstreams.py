"""The upstream URLs that requests are forwarded to. They are fixed in advance, and no request can choose its own."""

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
    urls = {}
    for dialect, _, url in (flag.partition("=") for flag in flags):
        if dialect not in DIALECTS:
            raise InvalidInput("--upstream takes DIALECT=URL", hint=f"The dialects are {', '.join(DIALECTS)}.")
        url = check_base_url(url, f"--upstream {dialect}")
        if dialect == "openai" and not urlsplit(url).path:
            url += "/v1"
        urls[dialect] = url
    return urls


def check_base_url(url: str, source: str) -> str:
    """Return a base URL without its trailing slash. If it is unusable, raise an error that names `source`."""
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isascii()
    except ValueError:
        is_usable = False
    if not is_usable or "?" in url or "#" in url or "@" in parts.netloc or not url.isprintable() or " " in url:
        hint = "Write it as https://HOST[:PORT][/PATH], with no user, password or query."
        # The URL is not quoted, because it may contain a key.
        raise InvalidInput(f"the base URL in {source} cannot be used", hint=hint)
    return url.rstrip("/")


class Upstreams:
    """The routes under one secret URL prefix, each mapped to its upstream."""

    def __init__(self, prefix: str, flags: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self.prefix = prefix
        self._flags = flags
        self.routes = {
            dialect: flags.get(dialect) or check_base_url(environment.get(variable) or vendor, variable)
            for dialect, (variable, vendor) in DIALECTS.items()
        }

    def variables(self) -> dict[str, str]:
        return {variable: f"{self.prefix}/{dialect}" for dialect, (variable, _) in DIALECTS.items()}

    def add(self, dialect: str, configured: str | None) -> str:
        """Return the route for an agent, adding one if the agent's own settings name a base URL."""
        if dialect in self._flags or not configured:
            return dialect
        route = f"{dialect}{len(self.routes)}"
        self.routes[route] = check_base_url(configured, "the agent's settings")
        return route
