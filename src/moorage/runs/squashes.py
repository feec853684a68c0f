"""Finding what of a branch was squashed into its base. git keeps no record of that, and would merge it again."""

from moorage.runs import git

_COMMITS_TRIED, _SQUASHES_TRIED = 200, 20


def with_earlier_squash(checkout: str, base_tip: str, tip: str) -> str:
    """Return a commit with the base's files that also has, as a parent, the branch's last commit that was squashed.

    If none was, return the base's tip.
    """
    own = _changed_files(checkout, f"{base_tip}..{tip}", "--first-parent")
    touched = set().union(*own.values())
    landed = _changed_files(checkout, f"{tip}..{base_tip}")
    named = git.run(checkout, "rev-list", "--grep=^Squash branch '", f"{tip}..{base_tip}", "--").split()
    likely = [commit for commit, files in landed.items() if files and (files <= touched or commit in named)]
    waiting, squashed = list(own)[:_COMMITS_TRIED][::-1], None
    for squash in reversed(likely[:_SQUASHES_TRIED]):
        before = git.commit(checkout, f"{squash}^")
        if before is None or _is_reverted(checkout, squash, landed):
            continue
        ours, tree = _with_parent(checkout, before, squashed), git.run(checkout, "rev-parse", f"{squash}^{{tree}}")
        if found := next((each for each in waiting if git.merged_tree(checkout, ours, each)[0] == tree), None):
            waiting, squashed = waiting[waiting.index(found) + 1 :], found
    return _with_parent(checkout, base_tip, squashed)


def _with_parent(checkout: str, commit: str, parent: str | None) -> str:
    if parent is None:
        return commit
    making = ("commit-tree", "--no-gpg-sign", "-p", commit, "-p", parent, "-m", "Squashed before")
    return git.run(checkout, *making, f"{commit}^{{tree}}", variables=git.OURS)


def _is_reverted(checkout: str, commit: str, landed: dict[str, set[str]]) -> bool:
    """Tell whether a later commit says that it reverts this one, or has each of its files as it was before."""
    later = list(landed)[: list(landed).index(commit)]
    for other in (each for each in later if landed[each] & landed[commit]):
        differing = git.raw(checkout, "diff-tree", "-r", "-z", "--name-only", f"{commit}^", other).split("\0")
        if landed[commit].isdisjoint(differing):
            return True
    return bool(later and git.run(checkout, "rev-list", f"--grep=reverts commit {commit}", f"{commit}..{later[0]}"))


def _changed_files(checkout: str, span: str, *flags: str) -> dict[str, set[str]]:
    """Return the files that each of those commits changed, the latest commit first."""
    options = ("--no-show-signature", "--no-renames", "--no-color", "--name-only", "--format=%x00%H")
    listed = git.raw(checkout, "-c", "core.quotePath=false", "log", *options, *flags, span, "--")
    commits = (each.split("\n") for each in listed.split("\0")[1:])
    return {commit: set(filter(None, files)) for commit, *files in commits}
