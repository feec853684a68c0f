"""What a credential looks like, in bytes that may be plain text or JSON, with strings nested to any depth.

A match never holds part of an escape or a string's closing quote, so JSON stays JSON when it is masked.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

LONGEST = 16 * 1024  # of a credential with all that tells it to be one


class Found(Struct, gc=False):
    start: int  # of the secret part
    end: int
    kind: str
    lead: bytes  # what stands before it, and is no secret


# The kind, what it starts with, and the rest.
_TOKENS = (
    ("Anthropic key", ["sk-ant-"], r"[\w-]{10,}"),
    ("OpenAI-style key", ["sk-"], r"(?=[\w-]*\d)[\w-]{20,}|[A-Za-z]{32,}"),
    ("Google key", ["AIza"], r"[\w-]{35}(?![\w+/-])"),
    ("Google token", ["ya29.", "GOCSPX-"], r"[\w.-]{20,}"),
    ("Model provider key", ["xai-", "gsk_", "hf_", "pplx-", "r8_"], r"[A-Za-z0-9]{30,}"),
    ("AWS key id", ["AKIA", "ASIA"], r"[A-Z0-9]{16}(?![A-Za-z0-9+/])"),
    ("Azure key", ["AccountKey=", "SharedAccessKey="], r"[A-Za-z0-9+/]{40,}=*"),
    ("Cloud token", ["dop_v1_", "hvs.", "tskey-"], r"(?=[\w-]*\d)[\w-]{24,}"),
    ("GitHub token", ["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], r"\w{30,}"),
    ("GitLab token", ["glpat-"], r"[\w.-]{20,}"),
    ("Slack token", ["xoxb-", "xoxp-", "xoxa-", "xoxe-", "xapp-"], r"\d[\w-]{10,}"),
    ("Slack webhook", ["hooks.slack.com/services/"], r"[A-Za-z0-9/]{24,}"),
    ("Stripe key", ["sk_live_", "sk_test_", "rk_live_", "whsec_"], r"[A-Za-z0-9]{16,}"),
    ("Registry token", ["npm_", "pypi-AgE", "dckr_pat_"], r"(?=[\w-]*\d)(?=[\w-]*[A-Z])[\w-]{26,}"),
    ("JSON web token", ["eyJ"], r"[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}"),
    ("Authorization header", ["Bearer ", "uthorization: Basic "], r"(?=[\w.~+/-]*[0-9=])[\w.~+/-]{16,}=*"),
)
_AT_START = [(kind, lead.encode(), re.compile(rest.encode())) for kind, leads, rest in _TOKENS for lead in leads]
_ANYWHERE = (b"sk-ant-", b"uthorization: Basic ")
# No letter or digit comes before, unless that ends an escape, a colour code or a percent code.
_BOUNDARY = re.compile(rb"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=[0-9\[]m)|(?<=%[0-9A-F]{2})")

_ESCAPE = r"""\\++[^nrt"'\s]"""  # with all of its backslashes; but not the end of a line or a string
_END = r"[\x80-\xbf]*+"
_BARE = rf"""(?:[^\s"'`\\]|{_ESCAPE}){{1,2048}}+{_END}"""
_QUOTED = rf"""\\*+["'](?![,:\]}}\s])((?:[^"'\\\r\n]|{_ESCAPE}){{1,2048}}+{_END})"""
_VALUE = rf"""(?:(?: ?= ?|: )(?:{_QUOTED}|({_BARE}))|\\*+["'] ?: ?{_QUOTED})"""
_IN_URL = re.compile(
    rf"""://[^\s/:@"'\\]{{0,128}}:((?:[^\s/"'\\@]|{_ESCAPE}|@(?=[^\s/"']{{0,256}}@)){{1,256}}+)@""".encode()
)
_NAME_ENDS = ("KEY", "KEY_BASE", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "_PASS", "_PWD", "CREDENTIALS")
_VARIABLES = [
    (b"PASS" in end or b"PWD" in end, re.compile(end + rb"(?:_?\d)?" + _VALUE.encode()))
    for end in map(str.encode, _NAME_ENDS)
]
# In lower case these are also names in any program, so the value has to look made up.
_SETTINGS = [re.compile(end + _VALUE.encode()) for end in (b"password", b"secret", b"key", b"token")]
_SETTING_NAME = re.compile(
    rb"(?:password|secret|(?:api|access|secret|private)[_-]?key|(?:auth|access|refresh|api|session)[_-]?token)$"
)
_MADE_UP = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[^\s()\[\]{}]{8,}")
_STANDS_IN = re.compile(
    rb"(?i)[$<{%*=~]|\.\.\.|(?:true|false|none|null|x+|your[\w-]*)\W*$|[\w.]+[(\[]|(?:os|process)\.env"
)
_NAME = re.compile(rb"(?:\\[nrt])?([\w.-]{0,60})$")

_PEM_HEAD = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----")
_PEM_LINE = re.compile(
    rb"(?:\\[nrt])?(?=[0-9+/]{0,80}[A-Za-z])([A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/=]{2,39}(?=.{1,20}?-----END))", re.DOTALL
)
_PEM_FIRST_GAP, _PEM_GAP = 160, 32  # for headers, and for line numbers


def find(data: bytes) -> list[Found]:
    """In order. Of two that overlap, the one that starts first is stretched over both."""
    merged: list[Found] = []
    every = [*_tokens(data), *_private_keys(data), *_in_urls(data), *_assigned(data)]
    for found in sorted(every, key=lambda found: found.start):
        if merged and found.start < merged[-1].end:
            merged[-1].end = max(merged[-1].end, found.end)
        else:
            merged.append(found)
    return merged


def _tokens(data: bytes) -> Iterator[Found]:
    for kind, lead, rest in _AT_START:
        at = data.find(lead)
        while at >= 0:
            start = at + len(lead)
            is_apart = lead in _ANYWHERE or _BOUNDARY.match(data, at)
            match = rest.match(data, start, start + LONGEST // 2) if is_apart else None
            if match and not (lead == b"sk-" and data.startswith(b"ant-", start)):
                yield Found(start, match.end(), kind, lead.removeprefix(b"uthorization: "))
            at = data.find(lead, match.end() if match else start)


def _private_keys(data: bytes) -> Iterator[Found]:
    """Each line is found apart, and all but the first have no lead."""
    for head in _PEM_HEAD.finditer(data):
        at, gap, lead = head.end(), _PEM_FIRST_GAP, b"-----BEGIN PRIVATE KEY-----"
        limit = at + LONGEST - 100 if b"BEGIN " in data[max(head.start() - 20, 0) : head.start()] else at
        while (line := _PEM_LINE.search(data, at, min(limit, at + gap + LONGEST // 2))) and line.start() - at <= gap:
            if lead and len(line[1]) < 40:
                break
            yield Found(*line.span(1), "Private key", lead)
            at, gap, lead = line.end(), _PEM_GAP, b""


def _in_urls(data: bytes) -> Iterator[Found]:
    for match in _IN_URL.finditer(data):
        if not _STANDS_IN.match(match[1]):
            yield Found(
                *match.span(1), "Password in a URL", _name(data, match.start()) + data[match.start() : match.start(1)]
            )


def _assigned(data: bytes) -> Iterator[Found]:
    for is_password, pattern in _VARIABLES:
        for match in pattern.finditer(data):
            value, is_prose = match[group := match.lastindex or 0], match.lastindex == 2 and b": " in match[0]
            if len(value) >= (4 if is_password else 8) and (not is_prose or _MADE_UP.fullmatch(value)):
                yield from _assignment(data, match, group)
    lowered = data.lower()
    for pattern in _SETTINGS:
        for match in pattern.finditer(lowered):
            name = _name(lowered, match.start()) + re.split(rb"[^a-z]", match[0], maxsplit=1)[0]
            if _SETTING_NAME.search(name) and _MADE_UP.fullmatch(match[group := match.lastindex or 0]):
                yield from _assignment(data, match, group)


def _assignment(data: bytes, match: re.Match[bytes], group: int) -> Iterator[Found]:
    start, end = match.span(group)
    value = data[start:end]
    is_masked = value.endswith(b"****")
    if not (_STANDS_IN.match(value) or is_masked or any(each.start < 32 for each in _tokens(value))):
        name = _name(data, match.start()) + re.split(rb"\W", data[match.start() : start], maxsplit=1)[0]
        yield Found(start, end, "Assigned secret", name + b"=")


def _name(data: bytes, end: int) -> bytes:
    found = _NAME.search(data[max(end - 62, 0) : end])
    return found[1] if found else b""
