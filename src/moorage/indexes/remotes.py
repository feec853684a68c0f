"""The parsing of a repository's remote URL, which is the same in everybody's clone of it."""

import re

from moorage.core import portable_paths
from moorage.core.model import Content

_URL = re.compile(r"(?:[a-z+]+://)?(?:[^/\s]*@)?([\w.-]+)(?::\d+/|:/?|/)([\w.~%-][\w./~%-]{0,300})", re.ASCII)
_IN_CONFIG = re.compile(r'^\s*\[remote "([^"]+)"\][^\[]*?^\s*url\s*=\s*"?([^\s"]+)', re.MULTILINE | re.IGNORECASE)
# What `git push` and `git fetch` print before the refs that they moved, and what `git remote -v` prints.
_IN_OUTPUT = re.compile(r"^(?:To|From) (\S{5,300})\n [ *+!=-] |^origin\t(\S{5,300}) \(fetch\)", re.MULTILINE)
_CALLS_GIT = re.compile(r"(?<![a-z])git ")
_LEAVES_THE_FOLDER = re.compile(r"\b(?:cd|pushd) | -C |--git-dir|://|git@|\bsubmodule\b|\bclone\b")
_LONGEST_OUTPUT = 20_000


def normalised(url: str | None) -> str | None:
    """Return a remote as host/owner/name, without any password. Return None for a local path."""
    is_a_folder = not url or url.startswith((".", "file:")) or portable_paths.is_absolute(url)
    match = _URL.fullmatch(url.strip()) if url and not is_a_folder else None
    if match is None:
        return None
    # People give a host several names in their ssh settings, such as github.com-work.
    host = re.sub(r"^(?:ssh|www)\.|(?<=\.com)[-_].*", "", match[1].lower())
    return f"{host}/{match[2].lower().rstrip('/').removesuffix('.git')}"


def urls_in_config(config: str) -> dict[str, str]:
    """Return the URL of each remote in a repository's config, by the remote's name."""
    return dict(_IN_CONFIG.findall(config))


def in_config(config: str) -> str | None:
    """Return the remote in a repository's config. A fork belongs with the repository that it was made from."""
    urls = urls_in_config(config)
    upstream, origin = normalised(urls.get("upstream")), normalised(urls.get("origin"))
    if upstream and origin and upstream.rpartition("/")[2] != origin.rpartition("/")[2]:
        return origin  # its upstream is only the template that it began as
    return upstream or origin or normalised(next(iter(urls.values()), None))


class RemoteFinder:
    """Watches a conversation for a remote that git printed, for a session whose folder cannot be inspected."""

    def __init__(self) -> None:
        self._git_calls: dict[str, str] = {}  # the text of each call that has no result yet, by its id

    def follow(self, content: Content) -> str | None:
        for part in content.parts:
            if part.kind == "call" and "git " in part.text and _CALLS_GIT.search(part.text):
                self._git_calls[part.call_id] = part.text
            elif part.call_id in self._git_calls and part.kind == "result":
                command = self._git_calls.pop(part.call_id)
                output = part.text[:_LONGEST_OUTPUT]
                may_name_a_remote = "To " in output or "From " in output or "origin\t" in output  # a quick first test
                match = _IN_OUTPUT.search(output) if may_name_a_remote else None
                if match and not _LEAVES_THE_FOLDER.search(command):
                    return match[1] or match[2]
        return None
