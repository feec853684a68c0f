"""The rules for which project each session belongs to, and for what to call a project.

A project is a repository, across all its clones and worktrees, or else a folder. It is named by the path of one of its
checkouts: one on this machine if there is any, and otherwise the one that has the most sessions.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from moorage.core.errors import InvalidInput
from moorage.core.model import Checkout
from moorage.core.portable_paths import comparable, portable
from moorage.indexes import checkouts
from moorage.store import machines, projects, sessions
from moorage.store.database import Transaction
from moorage.store.projects import Place


def update_projects(transaction: Transaction, keys: list[int] | None = None) -> None:
    """Update every session's project after these sessions were written. The caller holds the import lock."""
    if keys is not None and projects.is_settled(transaction, keys):
        return
    place_counts = projects.places(transaction)
    sizes = Counter[Place]()
    for count in place_counts:
        sizes[count.place] += count.sessions
    # On a team's store, a name must not depend on who pushed last.
    own_machine = "" if sessions.is_team_store(transaction) else machines.own_name(transaction)
    project_by_place = _Grouping(sizes, own_machine).projects()
    if transaction.member:  # who cannot rename a teammate's project, and so takes its name
        names = {project_by_place[count.place]: count.project for count in projects.places(transaction, of_others=True)}
        project_by_place = {place: names.get(project) or project for place, project in project_by_place.items()}
    for place in {count.place for count in place_counts if count.project != project_by_place[count.place]}:
        projects.assign(transaction, place, project_by_place[place])


def labels(transaction: Transaction, extra_projects: Iterable[str] = ()) -> dict[str, str]:
    """Return for each project the shortest end of its path that no other project has."""
    parts = {
        project: PurePosixPath(portable(project)).parts
        for project in (*sessions.projects(transaction), *extra_projects)
    }
    endings = Counter(path[-length:] for path in parts.values() for length in range(1, len(path) + 1))
    label_by_project = {}
    for project, path in parts.items():
        unique = (path[-length:] for length in range(1, len(path)) if endings[path[-length:]] == 1)
        ending = next(unique, None)
        label_by_project[project] = "/".join(ending) if ending else project
    return label_by_project


def labels_of_checkouts(transaction: Transaction, folders: Iterable[str]) -> dict[str, str]:
    """Return the label of each checkout's project, as `labels` does. The checkouts may have no session yet."""
    known = {row.checkout: row.project for row in projects.by_checkout(transaction)}
    project_by_folder = {folder: known.get(folder, folder) for folder in folders}
    label_by_project = labels(transaction, project_by_folder.values())
    return {folder: label_by_project[project] for folder, project in project_by_folder.items()}


def matching(transaction: Transaction, typed: str) -> tuple[str, ...]:
    """Return the projects that a person means by a name such as `shop`, or by any folder in any of their checkouts."""
    known = [(row.checkout, row.project) for row in projects.by_checkout(transaction)]
    ending = "/" + typed.replace("\\", "/").rstrip("/").casefold()
    for names in ([(project, project) for _, project in known], known):
        matches = {
            project
            for path, project in names
            if comparable(path) == comparable(typed) or portable(path).casefold().endswith(ending)
        }
        if matches:
            return tuple(sorted(matches))
    if "\0" in typed:
        return ()
    folder = os.path.abspath(os.path.expanduser(typed))
    if not os.path.isdir(folder):
        guessed = checkouts.by_name(folder).folder
        return tuple(sorted({project for path, project in known if path in (portable(folder), guessed)}))
    return (of_folder(transaction, folder),)


def only(transaction: Transaction, typed: str) -> tuple[str, ...]:
    """Return what `matching` does, but raise if it is ambiguous, so that no project is shared by mistake."""
    matches = matching(transaction, typed)
    if len(matches) > 1:
        hint = f"Name one by its path: {', '.join(matches)}"
        raise InvalidInput(f"{len(matches)} projects are called {typed!r}", hint=hint)
    return matches


def of_folder(transaction: Transaction, folder: str) -> str:
    """Return the project that a session in this machine's folder would have."""
    return of_checkout(transaction, checkouts.of_folder(folder))


def top_of(transaction: Transaction, folder: str) -> str:
    """Return the top of the checkout that a folder is in, or was in while it existed."""
    if not os.path.isdir(folder):
        known = {row.checkout for row in projects.by_checkout(transaction)}
        for candidate in _with_parents(folder):
            if candidate in known:
                return candidate
    return checkouts.top_of(folder)


def of_checkout(transaction: Transaction, checkout: Checkout) -> str:
    if project := projects.of_checkout(transaction, checkout.folder, checkout.remote):
        return project
    for count in projects.places(transaction):
        place, project = count.place, count.project
        is_its_clone = checkout.remote and checkout.remote == (place.remote or place.likely_remote)
        if project and (
            is_its_clone or (comparable(place.checkout) == comparable(checkout.folder) and not place.remote)
        ):
            return project
    return checkout.folder


def _with_parents(folder: str) -> list[str]:
    path = PurePosixPath(portable(folder))
    return list(map(str, (path, *path.parents)))


class _Grouping:
    """Works out which places are one repository. The result does not depend on the order of syncing."""

    def __init__(self, sizes: Counter[Place], own_machine: str) -> None:
        self._sizes, self._own_machine = sizes, own_machine
        self._same_as: dict[str, str] = {}
        self._checkouts = {place.checkout for place in sizes}
        self._repositories = {place.checkout for place in sizes if place.remote is not None}
        self._worktrees = {
            worktree: folder
            for folder in sorted({place.checkout for place in sizes if self._is_here(place)})
            for worktree in checkouts.recorded_worktrees(folder)
        }
        self._folders = {place: self._main_folder(place) for place in sizes}
        self._spellings = {folder: comparable(folder) for folder in self._folders.values()}

    def projects(self) -> dict[Place, str]:
        groups: dict[str, list[Place]] = defaultdict(list)
        for place, remote in self._remotes().items():
            groups[self._resolved(remote) if remote else f"folder {self._folder_key(place)}"].append(place)
        project_by_place: dict[Place, str] = {}
        taken: set[str] = set()
        for name, members in sorted(groups.items(), key=lambda group: (not group[0].startswith("folder "), group[0])):
            # Two repositories can have had one path, as in two containers. Then the remote names the second.
            project = next((path for path in self._paths(members) if path not in taken), name)
            taken.add(project)
            project_by_place |= dict.fromkeys(members, project)
        return project_by_place

    def _folder_key(self, place: Place) -> str:
        """Return a text that all the spellings of a place's main folder share."""
        return self._spellings[self._folders[place]]

    def _is_here(self, place: Place) -> bool:
        return place.machine == self._own_machine and place.remote is not None and os.path.isdir(place.checkout)

    def _main_folder(self, place: Place) -> str:
        """Return the repository that a folder was part of, if no repository was found there when it was synced."""
        if place.remote is not None or place.checkout in self._repositories:
            return place.checkout
        for folder in _with_parents(place.checkout):
            if folder in self._worktrees:
                return self._worktrees[folder]
        above = checkouts.above_worktrees(place.checkout)
        if above and above in self._checkouts and not os.path.isdir(above):
            return above
        name = checkouts.repository_name(place.checkout)
        namesakes = {
            other.checkout
            for other in (self._sizes if name else ())
            if other.machine == place.machine and os.path.basename(other.checkout) == name
            if not checkouts.repository_name(other.checkout)
        }
        return namesakes.pop() if len(namesakes) == 1 else place.checkout

    def _remotes(self) -> dict[Place, str | None]:
        """Return each place's remote. One without a remote gets its folder's known, or else likely, remote."""
        stated: dict[object, Counter[str]] = defaultdict(Counter)
        likely: dict[object, Counter[str]] = defaultdict(Counter)
        for place, count in self._sizes.items():
            for where in ((place.machine, self._folder_key(place)), self._folder_key(place)):
                if place.remote:
                    stated[where][place.remote] += count
                elif place.likely_remote:
                    likely[where][place.likely_remote] += count
        for known_for, remotes in stated.items():
            if isinstance(known_for, tuple):  # one machine's folder
                self._join_moved(remotes)
        remote_by_place = {}
        for place in self._sizes:
            folder = self._folder_key(place)
            sources = (stated[place.machine, folder], likely[place.machine, folder], stated[folder], likely[folder])
            votes = next(filter(None, sources), None)
            remote_by_place[place] = place.remote or (
                min(votes, key=lambda remote: (-votes[remote], remote)) if votes else None
            )
        return remote_by_place

    def _join_moved(self, remotes: Iterable[str]) -> None:
        """Treat one checkout's remotes with the same name as one repository, which was forked or changed owner."""
        first_with_name: dict[str, str] = {}
        for remote in sorted(remotes):
            first = first_with_name.setdefault(remote.rpartition("/")[2], remote)
            earlier, later = sorted((self._resolved(first), self._resolved(remote)))
            if earlier != later:
                self._same_as[later] = earlier

    def _resolved(self, remote: str) -> str:
        while remote in self._same_as:
            remote = self._same_as[remote]
        return remote

    def _paths(self, members: list[Place]) -> list[str]:
        """Return the paths that could name a project, the best first."""
        sizes = Counter[str]()
        for place in members:
            sizes[self._folders[place]] += self._sizes[place]
        here = {self._folders[place] for place in members if self._is_here(place)}
        return sorted(
            sizes, key=lambda path: (path not in here, bool(checkouts.repository_name(path)), -sizes[path], path)
        )
