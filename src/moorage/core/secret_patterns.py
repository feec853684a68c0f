"""What a credential looks like, in bytes that may be plain text or JSON, with strings nested to any depth.

A match never holds part of an escape or a string's closing quote, so JSON stays JSON when it is masked.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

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
_AT_START = [(kind, lead.encode(), re.compile(rest.encode())) for kind, leads, rest in _TOKENS for lead in leads]
_HEADER = re.compile(rb"""authorization\\*+["']?: ?\\*+["']?(?:bearer|basic|token) ([\w.~+/-]{16,}=*)""")
_FLAG = re.compile(rb"""--(?:[a-z]+-)?(?:password|passwd|token|secret|api-key) (?:\\*+["'])?([^\s"'`\\]{8,512}+)""")
_COOKIES = re.compile(rb"""cookie\\*+["']?: ?\\*+["']?((?:[\w.-]{1,64}=[\w.~%+/=|:-]{0,4096}+(?:; ?)?){1,64}+)""")
_COOKIE = re.compile(rb"([\w.-]+=)([^;]{16,})")  # shorter ones are settings, such as a language
_COLOUR = re.compile(rb"(?:\x1b|\\++u001[bB])\[[0-9;]{0,40}[mK]")
# No letter or digit comes before, unless that ends an escape, a colour code or a percent code.
_BOUNDARY = re.compile(rb"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=[0-9\[]m)|(?<=%[0-9A-F]{2})")

_ESCAPE = r"""\\++[^nrt"'\s]"""  # with all of its backslashes; but not the end of a line or a string
_END = r"[\x80-\xbf]*+"
_BARE = rf"""(?:[^\s"'`\\]|(?<=[^\s=:])['`](?=\w)|{_ESCAPE}){{1,2048}}+{_END}"""
_QUOTED = rf"""\\*+["'](?![,:\]}}\s])((?:[^"'\\\r\n]|(?<=\w)'(?=\w)|{_ESCAPE}){{1,2048}}+{_END})"""
# As in a .env file, in YAML, as a shell's default, and as Kubernetes has it on two lines.
_SIGN = r"(?: {0,40}= {0,40}|: {1,40}|:-|(?:\r?\n|\\++n) {0,40}value: )"
_VALUE = rf"""(?:{_SIGN}(?:{_QUOTED}|({_BARE}))|\\*+["'](?: ?: ?|\] ?= ?){_QUOTED})"""
_IN_URL = re.compile(
    rf"""://[^\s/:@"'\\]{{0,128}}:((?:[^\s/"'\\@]|{_ESCAPE}|@(?=[^\s/"']{{0,256}}@)){{1,256}}+)@""".encode()
)
_NAME_ENDS = ("KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "_PASS", "_PWD", "CREDENTIALS")
_SUFFIX = rb"(?:_?\d|_(?:BASE|PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|OLD|NEW))?"
_VARIABLES = [
    (b"PASS" in end or b"PWD" in end, re.compile(end + _SUFFIX + _VALUE.encode()))
    for end in map(str.encode, _NAME_ENDS)
]
# In lower case these are also names in any program, so the value has to look made up.
_SETTINGS = [re.compile(end + _VALUE.encode()) for end in (b"password", b"secret", b"key", b"token")]
_SETTING_NAME = re.compile(rb"(?:password|secret|token|(?:api|access|secret|private)[_-]?key)$")
_MADE_UP = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[^\s()\[\]{}]{8,}")
_LINE_END = re.compile(rb'\r?\n|\\++[rn]|\\*+"|$')
# A placeholder, a variable, or an expression in a program.
_STANDS_IN = re.compile(
    rb"[<{=~]|\.\.\.|\$[({]|%[(s]|[$%](?:[A-Z0-9_]+|[a-z_]+)\W*$|(?i:true|false|none|null|x+|your[\w-]*)\W*$"
    rb"|[A-Za-z_.]+[(\[]|[A-Za-z_]\w{0,15}(?:\.[A-Za-z_]+)+[;,)]*$|\*+$"
)
_NAME = re.compile(rb"(?:\\[nrt])?([\w.-]{0,60})$")

_PEM_HEAD = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----")
_PEM_LINE = re.compile(
    rb"(?:\\[nrt])?(?=[0-9+/]{0,80}[A-Za-z])([A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/=]{2,39}(?=[\\\r\n].{0,120}?-----END))",
    re.DOTALL,
)
_PEM_GAP = 200  # between two lines: for headers, line numbers, or what grep or a log puts in front


def find(data: bytes) -> list[Found]:
    """In order. Of two that overlap, the one that starts first is stretched over both."""
    merged: list[Found] = []
    every = _in_plain(data)
    if b"\x1b" in data or b"\\u001" in data:
        every += _behind_colours(data)
    for found in sorted(every, key=lambda found: found.start):
        if merged and found.start < merged[-1].end:
            merged[-1].end = max(merged[-1].end, found.end)
        else:
            merged.append(found)
    return merged


def _in_plain(data: bytes) -> list[Found]:
    return [*_tokens(data), *_private_keys(data), *_in_urls(data), *_assigned(data)]


def _behind_colours(data: bytes) -> Iterator[Found]:
    """Colour codes can stand within a name or a key, as grep puts them, and are dropped wherever text is shown."""
    edges = [0, *(edge for code in _COLOUR.finditer(data) for edge in code.span()), len(data)]
    pieces = list(zip(edges[::2], edges[1::2], strict=True))
    starts = [0, *accumulate(high - low for low, high in pieces)]
    for found in _in_plain(b"".join(data[low:high] for low, high in pieces)):
        lead = found.lead
        for at in range(bisect_right(starts, found.start) - 1, bisect_left(starts, found.end)):
            (low, high), shift = pieces[at], pieces[at][0] - starts[at]
            if (start := max(found.start + shift, low)) < (end := min(found.end + shift, high)):
                yield Found(start, end, found.kind, lead)
                lead = b""


def _tokens(data: bytes) -> Iterator[Found]:
    for kind, lead, rest in _AT_START:
        at = data.find(lead)
        while at >= 0:
            start = at + len(lead)
            is_apart = lead == b"sk-ant-" or _BOUNDARY.match(data, at)
            match = rest.match(data, start, start + LONGEST // 2) if is_apart else None
            if match and not (lead == b"sk-" and data.startswith(b"ant-", start)):
                yield Found(start, match.end(), kind, lead)
            at = data.find(lead, match.end() if match else start)


def _private_keys(data: bytes) -> Iterator[Found]:
    """Each line is found apart, and all but the first have no lead."""
    for head in _PEM_HEAD.finditer(data):
        at, lead = head.end(), b"-----BEGIN PRIVATE KEY-----"
        limit = at + LONGEST - 100 if b"BEGIN " in data[max(head.start() - 20, 0) : head.start()] else at
        limit = end + len(b"-----END") if (end := data.find(b"-----END", at, limit)) >= 0 else limit
        while (line := _PEM_LINE.search(data, at, min(limit, at + LONGEST // 2))) and line.start() - at <= _PEM_GAP:
            if lead and len(line[1]) < 40:
                break
            yield Found(*line.span(1), "Private key", lead)
            at, lead = line.end(), b""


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
            is_whole = is_password and len(value) >= 8 and _LINE_END.match(data, match.end())
            if len(value) >= (4 if is_password else 8) and (not is_prose or is_whole or _MADE_UP.fullmatch(value)):
                yield from _assignment(data, match, group)
    lowered = data.lower()
    for match in _HEADER.finditer(lowered):
        yield Found(*match.span(1), "Authorization header", b"Authorization: ")
    for match in _FLAG.finditer(lowered):
        value = data[slice(*match.span(1))]
        if _MADE_UP.fullmatch(value) and not (
            _STANDS_IN.match(value) or value.endswith(b"****") or any(_tokens(value))
        ):
            yield Found(*match.span(1), "Secret after a flag", match[0].partition(b" ")[0] + b" ")
    for header in _COOKIES.finditer(lowered):
        for match in _COOKIE.finditer(data, *header.span(1)):
            if not any(_tokens(match[2])):
                yield Found(*match.span(2), "Cookie", match[1])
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
