"""Patterns that find credentials in bytes, which may be plain text or JSON with strings nested to any depth.

A match never includes part of an escape or a string's closing quote, so JSON stays valid when it is masked.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

from msgspec import Struct

MAX_SECRET_BYTES = 16 * 1024  # the most bytes that a credential takes, with the context that identifies it


class SecretMatch(Struct, gc=False):
    """The position and kind of one credential."""

    start: int  # the offset of the secret part
    end: int
    kind: str
    prefix: bytes  # the prefix before it, which is not secret


# Each row has the kind of token, its possible prefixes, and a pattern for the rest.
_TOKENS = (
    ("Anthropic key", ["sk-ant-"], r"[\w-]{10,}"),
    ("OpenAI-style key", ["sk-"], r"(?=[\w-]{0,100}\d)[\w-]{20,}|[A-Za-z]{32,}"),
    ("Google key", ["AIza"], r"[\w-]{35}(?![\w+/-])"),
    ("Google token", ["ya29.", "GOCSPX-"], r"[\w.-]{20,}"),
    ("Model provider key", ["xai-", "gsk_", "hf_", "pplx-", "r8_"], r"[A-Za-z0-9]{30,}"),
    ("AWS key id", ["AKIA", "ASIA"], r"[A-Z0-9]{16}(?![A-Za-z0-9+/])"),
    ("Azure key", ["AccountKey=", "SharedAccessKey="], r"[A-Za-z0-9+/]{40,}=*"),
    ("Cloud token", ["dop_v1_", "hvs.", "tskey-"], r"(?=[\w-]{0,100}\d)[\w-]{24,}"),
    ("GitHub token", ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], r"\w{30,}"),
    ("GitLab token", ["glpat-"], r"[\w.-]{20,}"),
    ("Slack token", ["xoxb-", "xoxp-", "xoxa-", "xoxe-", "xapp-"], r"\d[\w-]{10,}"),
    ("Slack webhook", ["hooks.slack.com/services/"], r"[A-Za-z0-9/]{24,}"),
    ("Stripe key", ["sk_live_", "sk_test_", "rk_live_", "whsec_"], r"[A-Za-z0-9]{16,}"),
    ("Registry token", ["npm_", "pypi-AgE", "dckr_pat_"], r"(?=[\w-]{0,100}\d)(?=[\w-]{0,100}[A-Z])[\w-]{26,}"),
    ("JSON web token", ["eyJ"], r"[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}"),
    ("Authorization header", ["Bearer "], r"(?=[\w.~+/-]{0,100}[0-9=])[\w.~+/-]{16,}=*"),
)
_TOKEN_PREFIXES = [(kind, lead.encode(), re.compile(rest.encode())) for kind, leads, rest in _TOKENS for lead in leads]
_HEADER = re.compile(rb"""authorization\\*+["']?: ?\\*+["']?(?:bearer|basic|token) ([\w.~+/-]{16,}=*)""")
_FLAG = re.compile(rb"""--(?:[a-z]+-)?(?:password|passwd|token|secret|api-key) (?:\\*+["'])?([^\s"'`\\]{8,512}+)""")
_COOKIES = re.compile(rb"""cookie\\*+["']?: ?\\*+["']?((?:[\w.-]{1,64}=[\w.~%+/=|:-]{0,4096}+(?:; ?)?){1,64}+)""")
_COOKIE = re.compile(rb"([\w.-]+=)([^;]{16,})")  # shorter ones are settings, such as a language
_COLOUR = re.compile(rb"(?:\x1b|\\++u001[bB])\[[0-9;]{0,40}[mK]")
# No letter or digit comes before, unless that ends an escape, a colour code or a percent code.
_BOUNDARY = re.compile(rb"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=[0-9\[]m)|(?<=%[0-9A-F]{2})")

_ESCAPE = r"""\\++[^nrt"'\s]"""  # an escape with all of its backslashes, unless it ends a line or a string
_END = r"[\x80-\xbf]*+"
_BARE = rf"""(?:[^\s"'`\\]|(?<=[^\s=:])['`](?=\w)|{_ESCAPE}){{1,2048}}+{_END}"""
_QUOTED = rf"""\\*+["'](?![,:\]}}\s])((?:[^"'\\\r\n]|(?<=\w)'(?=\w)|{_ESCAPE}){{1,2048}}+{_END})"""
# The assignment syntax of a .env file, of YAML, of a shell default, and of Kubernetes, which uses two lines.
_ASSIGNMENT_OPERATOR = r"(?: {0,40}= {0,40}|: {1,40}|:-|(?:\r?\n|\\++n) {0,40}value: )"
_VALUE = rf"""(?:{_ASSIGNMENT_OPERATOR}(?:{_QUOTED}|({_BARE}))|\\*+["'](?: ?: ?|\] ?= ?){_QUOTED})"""
_IN_URL = re.compile(
    rf"""://[^\s/:@"'\\]{{0,128}}:((?:[^\s/"'\\@]|{_ESCAPE}|@(?=[^\s/"']{{0,256}}@)){{1,256}}+)@""".encode()
)
_NAME_ENDS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "_PASS", "_PWD", "CREDENTIALS")
_SUFFIX = rb"(?:_?\d|_(?:BASE|PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|OLD|NEW))?"
_VARIABLES = [
    (b"PASS" in end or b"PWD" in end, re.compile(end + _SUFFIX + _VALUE.encode()))
    for end in map(str.encode, _NAME_ENDS)
]
# In lower case these are also ordinary names in programs, so the value has to look random.
_SETTINGS = [re.compile(end + _VALUE.encode()) for end in (b"password", b"secret", b"key", b"token")]
_SETTING_NAME = re.compile(rb"(?:password|secret|token|(?:api|access|secret|private)[_-]?key)$")
_LOOKS_RANDOM = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[^\s()\[\]{}]{8,}")
_LINE_END = re.compile(rb'\r?\n|\\++[rn]|\\*+"|$')
# A placeholder, a variable, or an expression in a program.
_PLACEHOLDER = re.compile(
    rb"[<{=~]|\.\.\.|\$[({]|%[(s]|[$%](?:[A-Z0-9_]+|[a-z_]+)\W*$|(?i:true|false|none|null|x+|your[\w-]*)\W*$"
    rb"|[A-Za-z_.]+[(\[]|[A-Za-z_]\w{0,15}(?:\.[A-Za-z_]+)+[;,)]*$|\*+$"
)
_NAME = re.compile(rb"(?:\\[nrt])?([\w.-]{0,60})$")

_PEM_HEAD = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----")
_PEM_LINE = re.compile(
    rb"(?:\\[nrt])?(?=[0-9+/]{0,80}[A-Za-z])([A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/=]{2,39}(?=[\\\r\n].{0,120}?-----END))",
    re.DOTALL,
)
_PEM_GAP = 200  # the most bytes between two lines, to allow for headers, line numbers, or a prefix from grep or a log


def find(data: bytes) -> list[SecretMatch]:
    """Return the credentials in `data`, in order. Overlapping matches are merged into the first."""
    merged: list[SecretMatch] = []
    matches = _find_all(data)
    if b"\x1b" in data or b"\\u001" in data:
        matches += _find_ignoring_colours(data)
    for secret in sorted(matches, key=lambda secret: secret.start):
        if merged and secret.start < merged[-1].end:
            merged[-1].end = max(merged[-1].end, secret.end)
        else:
            merged.append(secret)
    return merged


def _find_all(data: bytes) -> list[SecretMatch]:
    return [*_tokens(data), *_private_keys(data), *_in_urls(data), *_assigned(data)]


def _find_ignoring_colours(data: bytes) -> Iterator[SecretMatch]:
    """Find credentials that colour codes interrupt, as in grep's output. The codes are dropped when text is shown."""
    edges = [0, *(edge for code in _COLOUR.finditer(data) for edge in code.span()), len(data)]
    pieces = list(zip(edges[::2], edges[1::2], strict=True))
    starts = [0, *accumulate(high - low for low, high in pieces)]
    for secret in _find_all(b"".join(data[low:high] for low, high in pieces)):
        lead = secret.prefix
        for at in range(bisect_right(starts, secret.start) - 1, bisect_left(starts, secret.end)):
            low, high = pieces[at]
            shift = low - starts[at]
            start = max(secret.start + shift, low)
            end = min(secret.end + shift, high)
            if start < end:
                yield SecretMatch(start, end, secret.kind, lead)
                lead = b""


def _tokens(data: bytes) -> Iterator[SecretMatch]:
    for kind, lead, rest in _TOKEN_PREFIXES:
        at = data.find(lead)
        while at >= 0:
            start = at + len(lead)
            starts_a_word = lead == b"sk-ant-" or _BOUNDARY.match(data, at)
            match = rest.match(data, start, start + MAX_SECRET_BYTES // 2) if starts_a_word else None
            if match and not (lead == b"sk-" and data.startswith(b"ant-", start)):
                yield SecretMatch(start, match.end(), kind, lead)
            at = data.find(lead, match.end() if match else start)


def _private_keys(data: bytes) -> Iterator[SecretMatch]:
    """Find PEM private keys. Each line is a separate match, and only the first has a prefix."""
    for head in _PEM_HEAD.finditer(data):
        at, lead = head.end(), b"-----BEGIN PRIVATE KEY-----"
        limit = at + MAX_SECRET_BYTES - 100 if b"BEGIN " in data[max(head.start() - 20, 0) : head.start()] else at
        end = data.find(b"-----END", at, limit)
        if end >= 0:
            limit = end + len(b"-----END")
        while line := _PEM_LINE.search(data, at, min(limit, at + MAX_SECRET_BYTES // 2)):
            if line.start() - at > _PEM_GAP or (lead and len(line[1]) < 40):
                break
            yield SecretMatch(*line.span(1), "Private key", lead)
            at, lead = line.end(), b""


def _in_urls(data: bytes) -> Iterator[SecretMatch]:
    for match in _IN_URL.finditer(data):
        if not _PLACEHOLDER.match(match[1]):
            yield SecretMatch(
                *match.span(1), "Password in a URL", _name(data, match.start()) + data[match.start() : match.start(1)]
            )


def _assigned(data: bytes) -> Iterator[SecretMatch]:
    """Find secrets by their context: the values of variables, headers, flags, cookies and settings."""
    for is_password, pattern in _VARIABLES:
        for match in pattern.finditer(data):
            group = match.lastindex or 0
            value = match[group]
            is_prose = group == 2 and b": " in match[0]
            is_whole = is_password and len(value) >= 8 and _LINE_END.match(data, match.end())
            if len(value) >= (4 if is_password else 8) and (not is_prose or is_whole or _LOOKS_RANDOM.fullmatch(value)):
                yield from _assignment(data, match, group)
    lowered = data.lower()
    for match in _HEADER.finditer(lowered):
        yield SecretMatch(*match.span(1), "Authorization header", b"Authorization: ")
    for match in _FLAG.finditer(lowered):
        value = data[slice(*match.span(1))]
        if _LOOKS_RANDOM.fullmatch(value) and not (
            _PLACEHOLDER.match(value) or value.endswith(b"****") or any(_tokens(value))
        ):
            yield SecretMatch(*match.span(1), "Secret after a flag", match[0].partition(b" ")[0] + b" ")
    for header in _COOKIES.finditer(lowered):
        for match in _COOKIE.finditer(data, *header.span(1)):
            if not any(_tokens(match[2])):
                yield SecretMatch(*match.span(2), "Cookie", match[1])
    for pattern in _SETTINGS:
        for match in pattern.finditer(lowered):
            name = _name(lowered, match.start()) + re.split(rb"[^a-z]", match[0], maxsplit=1)[0]
            group = match.lastindex or 0
            if _SETTING_NAME.search(name) and _LOOKS_RANDOM.fullmatch(match[group]):
                yield from _assignment(data, match, group)


def _assignment(data: bytes, match: re.Match[bytes], group: int) -> Iterator[SecretMatch]:
    start, end = match.span(group)
    value = data[start:end]
    is_masked = value.endswith(b"****")
    if not (_PLACEHOLDER.match(value) or is_masked or any(token.start < 32 for token in _tokens(value))):
        name = _name(data, match.start()) + re.split(rb"\W", data[match.start() : start], maxsplit=1)[0]
        yield SecretMatch(start, end, "Assigned secret", name + b"=")


def _name(data: bytes, end: int) -> bytes:
    match = _NAME.search(data[max(end - 62, 0) : end])
    return match[1] if match else b""
