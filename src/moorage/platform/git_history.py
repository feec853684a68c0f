"""Reading a repository's commits, diffs and blame. Nothing here changes the repository."""

import codecs
import os
import re

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.platform import git, paths

TIME_STEP = 1_000  # milliseconds; git rounds a commit's times down to a second
COMMITS_AT_ONCE = 200  # that `diffs` should be given

_SETTINGS = ("-c", "core.fsmonitor=false", "-c", "core.quotePath=false", "-c", "log.showSignature=false")
_COMMIT_FORMAT = "--format=%x00%H %at %ct %P%n%s"
_DIFF_OPTIONS = (
    *("--patch", "--unified=3", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative"),
    *("--src-prefix=a/", "--dst-prefix=b/", "--diff-merges=off", "--submodule=short", "--root"),
    "--ignore-all-space",
)
_UNCOMMITTED = re.compile("0+")


class Commit(Struct, gc=False):
    id: str
    subject: str
    authored_at: int
    committed_at: int
    parents: tuple[str, ...] = ()  # left empty by `blame`
    is_elsewhere: bool = False  # set by `commits_since` for a commit that HEAD does not have


class FileDiff(Struct):
    path: str
    former_path: str
    lines: list[str]  # each starts with "+", "-" or a space, or is the "@@" between two hunks
    is_new: bool = False


class BlamedLine(Struct, gc=False):
    text: str
    commit: Commit | None  # None if it is not committed
    path: str  # the file's path in that commit
    previous: str | None  # the file before that commit, as `commit:path`


def top_of(folder: str) -> str | None:
    """Return the top of the worktree that a folder is in, or None if it is in none."""
    status, output, stderr = git.try_call(folder, "rev-parse", "--show-toplevel", variables={"LC_ALL": "C"})
    if status and not re.search("not a git repository|must be run in a work tree|cannot change to", stderr):
        raise git.failure(folder, stderr)
    return None if status else paths.real(output.removesuffix("\n"))


def tracked_files(top: str) -> set[str]:
    return set(_read(top, "ls-files", "-z").split("\0")[:-1])


def uncommitted_files(top: str) -> set[str]:
    output = _read(top, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return {entry[3:] for entry in output.split("\0")[:-1]}


def recent_commit_ids(top: str, limit: int) -> list[str]:
    status, output, _ = git.try_call(top, *_SETTINGS, "rev-list", f"--max-count={limit}", "HEAD", "--")
    return [] if status else output.split()


def existing_commits(top: str, names: list[str]) -> dict[str, str]:
    """Return the full id of each of these short or full ids that names a commit here."""
    if not names:
        return {}
    data = "".join(f"{name}\n" for name in names).encode()
    answers = [line.split() for line in _read(top, "cat-file", "--batch-check", data=data).splitlines()]
    return {name: answer[0] for name, answer in zip(names, answers, strict=True) if answer[1] == "commit"}


def file_at(top: str, name: str) -> str:
    """Return the text of `commit:path`, or "" if there is no such file."""
    status, output, _ = git.try_call(top, "cat-file", "blob", name)
    return "" if status else output


def commits_named(top: str, revision: str) -> list[Commit]:
    """Return the one commit that a revision names, or the commits of a range, newest first."""
    is_usable = revision and "\0" not in revision
    arguments = ("log", "--no-walk", _COMMIT_FORMAT, "--end-of-options", revision, "--")  # a range is walked anyway
    status, output, _ = git.try_call(top, *_SETTINGS, *arguments) if is_usable else (1, "", "")
    if status or not (output or ".." in revision):
        hint = "Name a commit, a branch or a range, such as HEAD, 1a2b3c4 or main..HEAD."
        raise InvalidInput(f"{one_line(revision, 80)!r} is no commit or range of {top}", hint=hint)
    return [_commit(text) for text in output.split("\0")[1:]]


def commits_since(top: str, since: int) -> list[Commit]:
    """Return the commits from a time on: those of HEAD first and then those of other branches, each oldest first."""
    options = ("log", _COMMIT_FORMAT, "--reverse", f"--max-age={since // 1000}")
    has_head = git.resolve_commit(top, "HEAD")
    output = _read(top, *options, "HEAD", "--") if has_head else ""
    others = _read(top, *options, "--branches", "--remotes", *(["--not", "HEAD"] if has_head else []), "--")
    elsewhere = [replace(_commit(text), is_elsewhere=True) for text in others.split("\0")[1:]]
    return [*map(_commit, output.split("\0")[1:]), *elsewhere]


def changed_names(top: str, commit_ids: list[str]) -> dict[str, set[str]]:
    """Return the names of the files that each commit changed, without their folders. This is quicker than `diffs`."""
    options = (
        "--no-walk=unsorted",
        "--stdin",
        "--format=/%H",
        "--name-only",
        "--no-renames",
        "--no-relative",
        "--root",
    )
    output = _read(top, "log", *options, data="\n".join(commit_ids).encode()) if commit_ids else ""
    names = {}
    for text in f"\n{output}".split("\n/")[1:]:
        commit_id, *changed = text.split("\n")
        names[commit_id] = {_unquoted(path).rpartition("/")[2] for path in changed if path}
    return names


def diffs(top: str, commit_ids: list[str]) -> dict[str, list[FileDiff]]:
    """Return what each commit changed. A merge has no changes of its own."""
    output = _read(top, "log", "--no-walk=unsorted", "--format=commit %H", *_DIFF_OPTIONS, *commit_ids, "--")
    found = {}
    for text in f"\n{output}".split("\ncommit ")[1:]:
        commit_id, *files = text.split("\ndiff --git ")
        found[commit_id.strip()] = [diff for file in files if (diff := _file_diff(file))]
    return found


def blame(top: str, path: str) -> list[BlamedLine]:
    """Return each line of a tracked file as it is now, with the commit that last changed it."""
    output = _read(top, "blame", "--porcelain", "--no-textconv", "--", path)
    lines: list[BlamedLine] = []
    headers: dict[str, dict[str, str]] = {}
    commits: dict[str, Commit | None] = {}
    commit_id = None
    for line in output.split("\n")[:-1]:
        if commit_id is None:
            commit_id = line.partition(" ")[0]
            headers.setdefault(commit_id, {})
        elif not line.startswith("\t"):
            name, _, value = line.partition(" ")
            headers[commit_id][name] = value
        else:
            header = headers[commit_id]
            if commit_id not in commits:
                times = int(header["author-time"]) * 1000, int(header["committer-time"]) * 1000
                is_committed = not _UNCOMMITTED.fullmatch(commit_id)
                commits[commit_id] = Commit(commit_id, header["summary"], *times) if is_committed else None
            parent, _, parent_path = header.get("previous", "").partition(" ")
            previous = f"{parent}:{_unquoted(parent_path)}" if parent else None
            lines.append(BlamedLine(line[1:], commits[commit_id], _unquoted(header["filename"]), previous))
            commit_id = None
    return lines


def _read(top: str, *arguments: str, data: bytes = b"") -> str:
    return git.call_raw(top, *_SETTINGS, *arguments, data=data)


def _commit(text: str) -> Commit:
    header, _, subject = text.partition("\n")
    commit_id, authored, committed, *parents = header.split()
    return Commit(commit_id, subject.strip(), int(authored) * 1000, int(committed) * 1000, tuple(parents))


def _file_diff(text: str) -> FileDiff | None:
    """Parse one file's part of a patch. Return None if no line of text changed."""
    header, _, hunks = text.partition("\n@@")
    names = re.search(r"\n--- (.*?)\t?\n\+\+\+ (.*?)\t?\Z", header)
    if not names:
        return None
    before, after = (None if name == "/dev/null" else _unquoted(name)[2:] for name in names.groups())
    lines = ["@@" if line[0] == "@" else line for line in hunks.split("\n")[1:] if line and line[0] != "\\"]
    return FileDiff(after or before or "", before or after or "", lines, is_new=before is None)


def _unquoted(path: str) -> str:
    """Undo the quoting that git gives a path which has a quote, a backslash or a control character in it."""
    return os.fsdecode(codecs.escape_decode(os.fsencode(path[1:-1]))[0]) if path.startswith('"') else path
