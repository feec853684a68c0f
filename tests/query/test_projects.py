"""Which sessions are one project, and what each project is called."""

import shutil

import pytest

import moorage
from tests.support.fleet import git, make_project
from tests.support.home import write
from tests.support.transcripts import claude, codex, codex_header, codex_turn, prompt, tool_use, uuid

pytestmark = pytest.mark.usefixtures("on_each_backend")


@pytest.fixture(autouse=True)
def identity(home):
    write(home.path / ".gitconfig", b"[user]\nname = Test\nemail = test@example.invalid\n")


def working_in(home, number, folder, *more):
    claude(home.claude, number, [prompt(10 * number, "quince", cwd=str(folder)), *more])


def clone(folder, url):
    git(make_project(folder), "remote", "add", "origin", url)
    return folder


def projects(home):
    return [each["project"] for _, each in sorted(home.sessions().items())]


@pytest.mark.parametrize("worktree", ["shop/.worktrees/3", "shop/.claude/worktrees/x/src", "shop.worktrees/fix"])
def test_a_removed_worktree_is_known_by_its_name(home, worktree):
    working_in(home, 1, f"/w/{worktree}")
    assert projects(home) == ["/w/shop"]


def test_a_removed_worktree_is_known_by_gits_record_of_it(home):
    shop, elsewhere = make_project(home.path / "shop"), home.path / "try-this"
    git(shop, "worktree", "add", "-q", elsewhere)
    shutil.rmtree(elsewhere)
    working_in(home, 1, elsewhere)
    home.sync()
    working_in(home, 2, shop)
    assert projects(home) == [shop.as_posix()] * 2


def test_clones_of_one_repository_are_one_project_by_any_evidence(home):
    here = clone(home.path / "shop", "https://token@example.com/acme/shop.git")
    header = codex_header(uuid(2), git={"repository_url": "git@example.com:acme/shop.git"})
    codex(home.codex, uuid(2), [header, *codex_turn(1, "Go", 100)])
    pushed = "To example.com:acme/shop.git\n   1a..2b  main -> main"
    working_in(home, 3, "/Users/other/store", *tool_use(31, "Bash", {"command": "git push"}, pushed))
    home.sync()
    working_in(home, 1, here)
    assert projects(home) == [here.as_posix()] * 3
    with moorage.open() as store:
        store.create("own", folder=clone(home.path / "second", "ssh://git@example.com/acme/shop"))
    assert [len(home.sessions("--project", name)) for name in ("shop", "store", home.path / "second")] == [4] * 3
    assert list(home.costs("project")) == [here.as_posix()]


def test_two_repositories_of_one_name_are_told_apart(home):
    for number, owner in enumerate(("acme", "other"), 1):
        working_in(home, number, clone(home.path / owner / "shop", f"git@example.com:{owner}/shop.git"))
    labels = ["acme/shop", "other/shop"]
    assert sorted(each["projectLabel"] for each in home.sessions().values()) == labels
    assert sorted(hit["projectLabel"] for hit in home.hits("quince")) == labels
    for command in (["sessions"], ["search", "quince"]):
        assert [label in home.run(*command).out for label in labels] == [True, True]
    assert list(home.sessions("--project", "other/shop")) == [uuid(2)]


def test_repositories_that_share_only_a_template_or_a_folder_of_worktrees_stay_apart(home):
    for number, name in enumerate(("blog", "shop"), 1):
        folder = clone(home.path / name, f"git@example.com:me/{name}.git")
        git(folder, "remote", "add", "upstream", "https://example.com/acme/starter")
        working_in(home, number, folder)
        working_in(home, number + 2, f"/srv/worktrees/{name}/fix")
    assert projects(home) == [(home.path / name).as_posix() for name in ("blog", "shop")] * 2


def test_a_file_is_found_in_a_worktree_that_was_removed(home):
    for number, folder in enumerate(("/w/shop", "/w/shop/.worktrees/3", "/w/shop/.worktrees/fix/it", "/w/blog"), 1):
        edit = tool_use(10 * number + 1, "Edit", {"file_path": f"{folder}/src/stock.py"}, "ok")
        working_in(home, number, folder, *edit)
    for asked in ("/w/shop/src/stock.py", "/w/shop/.worktrees/3/src/stock.py"):
        assert sorted(home.sessions("--file", asked)) == [uuid(1), uuid(2), uuid(3)]
