"""A repository on this machine, and which of the store's projects and paths are its own."""

import os
import posixpath
from contextlib import suppress
from functools import cached_property

from moorage.core.errors import InvalidInput, NotFound
from moorage.core.portable_paths import comparable
from moorage.indexes import checkouts, projects
from moorage.platform import git_history, paths
from moorage.platform.git import GitError
from moorage.query.code.kinship import CloneEvidence, Kinship
from moorage.query.code.paths import full_path
from moorage.store import machines
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


class Repository:
    def __init__(self, transaction: Transaction, top: str) -> None:
        self.transaction = transaction
        self.top = top
        self.checkout = checkouts.of_folder(top)
        self.project = projects.of_checkout(transaction, self.checkout)
        self.own_machine = machines.own_name(transaction)
        self._kinships = {self.project: Kinship.CLONE}
        self._root_projects: dict[str, str] = {}
        self._evidence = CloneEvidence(self)

    @classmethod
    def around(cls, transaction: Transaction, folder: str) -> "Repository":
        """Return the repository that a folder is in."""
        top = git_history.top_of(folder)
        if top is None:
            raise InvalidInput(f"{folder} is not in a git repository")
        return cls(transaction, top)

    @classmethod
    def of_file(cls, transaction: Transaction, path: str) -> "Repository":
        if not os.path.exists(path):
            raise NotFound(f"there is no file {path}")
        if not os.path.isfile(path):
            raise InvalidInput(f"{path} is not a file")
        top = git_history.top_of(os.path.dirname(os.path.realpath(path)))
        if top is None:
            raise InvalidInput(f"{path} is not in a git repository")
        return cls(transaction, top)

    @classmethod
    def of_session(cls, transaction: Transaction, session: SessionRow, folder: str | None) -> "Repository | None":
        """Return a checkout here of a session's repository: its own, its project's, or the one at `folder`."""
        is_here = session.machine == machines.own_name(transaction)
        for candidate in (session.cwd if is_here else None, session.project, folder):
            top = checkouts.top_of(candidate) if candidate and os.path.isdir(candidate) else None
            if top and os.path.isabs(top) and os.path.lexists(f"{top}/.git"):
                repository = cls(transaction, paths.real(top))
                with suppress(GitError):
                    if (is_here and candidate == session.cwd) or repository.kinship(session.project) == Kinship.CLONE:
                        return repository
        return None

    @classmethod
    def of_projects(cls, transaction: Transaction, wanted: tuple[str, ...], folders: list[str]) -> "Repository":
        """Return a checkout here of some projects: one of the folders, or else a project's own folder."""
        for folder in (*folders, *wanted):
            if top := git_history.top_of(folder) if os.path.isdir(folder) else None:
                repository = cls(transaction, top)
                if any(repository.kinship(project) == Kinship.CLONE for project in wanted):
                    return repository
        raise InvalidInput("that project has no git checkout here", hint="Run this in a clone of its repository.")

    @cached_property
    def files(self) -> set[str]:
        return git_history.tracked_files(self.top)

    @cached_property
    def projects(self) -> tuple[str, ...]:
        """Return every project that is this repository, in any clone."""
        clones = (project for project in self._evidence.places if self.kinship(project) == Kinship.CLONE)
        return tuple(sorted({self.project, *clones}))

    def kinship(self, project: str | None) -> Kinship:
        if project is None:
            return Kinship.UNKNOWN
        if project not in self._kinships:
            self._kinships[project] = self._evidence.judge(project)
        return self._kinships[project]

    def kinship_of_path(self, session: SessionRow, path: str, relative_path: str) -> Kinship:
        """Judge whether a path that a session's call named is this repository's file with that relative path."""
        cwd = full_path(session.cwd, ".") if session.cwd else ""
        full = full_path(cwd, path)
        if full != relative_path and not full.endswith(f"/{relative_path}"):
            # A shell may have been in another folder than the session's.
            is_in_subfolder = f"/{relative_path}".endswith(f"/{posixpath.normpath(path)}")
            return min(self.kinship(session.project), Kinship.UNKNOWN) if is_in_subfolder else Kinship.OTHER
        root = full[: -len(relative_path) - 1]
        if root in self._own_folders:
            return Kinship.CLONE
        if session.machine == self.own_machine and os.path.lexists(f"{root}/.git"):
            if root not in self._root_projects:
                self._root_projects[root] = projects.of_folder(self.transaction, root)
            return self.kinship(self._root_projects[root])
        if root.startswith(f"{cwd}/") and root[len(cwd) + 1 :] in self._folders:
            return Kinship.OTHER  # a file with the same name in a subfolder
        main_cwd, main_root = (comparable(checkouts.in_main_worktree(folder)) for folder in (cwd, root))
        is_its_project = f"{main_cwd}/".startswith(f"{main_root}/")
        return self.kinship(session.project) if is_its_project else Kinship.UNKNOWN

    def relative_path(self, session: SessionRow, path: str) -> str | None:
        """Return where a file that a session of this repository named is within it, or None if it is outside."""
        full = full_path(session.cwd, path)
        cwd = full_path(session.cwd, ".")
        if roots := [folder for folder in self._own_folders if full.startswith(f"{folder}/")]:
            root = max(roots, key=len)
            return (checkouts.in_main_worktree(full) if root == self.checkout.folder else full).removeprefix(f"{root}/")
        full, cwd = checkouts.in_main_worktree(full), checkouts.in_main_worktree(cwd)
        # The session's folder is the top of its checkout, or else one of the repository's folders.
        parts = cwd.split("/")
        tops = ["/".join(parts[:depth]) for depth in range(len(parts), 1, -1)]
        tops = [top for top in tops if top == cwd or cwd[len(top) + 1 :] in self._folders]
        within = [full[len(top) + 1 :] for top in tops if comparable(full).startswith(f"{comparable(top)}/")]
        return next((path for path in within if path in self.files), within[0] if within else None)

    @cached_property
    def _own_folders(self) -> set[str]:
        return {self.top, self.checkout.folder, *checkouts.recorded_worktrees(self.checkout.folder)}

    @cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        for path in self.files:
            while (path := posixpath.dirname(path)) and path not in folders:
                folders.add(path)
        return folders


def clones_of(transaction: Transaction, folder: str) -> tuple[str, ...]:
    """Return the projects that are the repository which a folder is in. Without git, only its own is known."""
    top = checkouts.top_of(folder)
    if os.path.lexists(f"{top}/.git"):
        with suppress(GitError):
            return Repository(transaction, paths.real(top)).projects
    return (projects.of_folder(transaction, folder),)
