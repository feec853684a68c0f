"""`moorage blame`."""

import json

import pytest

from tests.support.home import tree, write
from tests.support.hostile import ATTACK
from tests.support.repositories import CART, TAX, Repository
from tests.support.transcripts import claude, codex, codex_header, envelope, message, uuid


def test_each_line_has_its_commit_session_entry_and_prompt(home, shop, on_each_backend):
    first = shop.session(1, "Add a cart").write("cart.py", CART)
    made = first.commit("Add the cart")
    shop.write("cart.py", f"# By hand\n{CART}")
    by_hand = shop.commit("Comment")
    shop.session(2, "Look around").ask("Refuse an empty cart").edit(
        "cart.py", "    if subtotal < 0:", "    if not items or subtotal < 0:"
    )
    files = tree(shop.folder)
    lines = home.json("blame", "cart.py")["lines"]
    assert [(line["line"], line["commit"], line["sessionId"], line["seq"], line["prompt"]) for line in lines] == [
        (1, by_hand, None, None, None),
        (2, made, uuid(1), 2, "Add a cart"),
        (3, made, uuid(1), 2, "Add a cart"),
        (4, None, uuid(2), 3, "Refuse an empty cart"),
        (5, made, uuid(1), 2, "Add a cart"),
        (6, made, uuid(1), 2, "Add a cart"),
    ]
    assert home.json("blame", "cart.py:3-4")["lines"] == lines[2:4]
    assert home.json("blame", "cart.py:4")["lines"] == lines[3:4]
    assert "“Refuse an empty cart”\n(new)" in home.run("blame", "cart.py").out
    assert tree(shop.folder) == files


def test_a_persons_line_is_not_given_to_an_agent_that_wrote_the_same_line_elsewhere(shop):
    shop.session(1).write("cart.py", CART)
    shop.write("cart.py", f"{CART}def other(subtotal):\n    if subtotal < 0:\n        return None\n")
    shop.replace("cart.py", "item.quantity", "item.count")
    shop.commit("Both")
    assert shop.authors("cart.py") == "1-111---"


@pytest.mark.parametrize("history", ["uncommitted", "committed", "rebased"])
def test_rewriting_a_whole_file_claims_only_its_new_lines(shop, history):
    shop.git("checkout", "-qb", "work")
    shop.write("cart.py", CART)
    if history != "uncommitted":
        shop.commit("By hand")
    session = shop.session(1)
    if history == "uncommitted":
        session.read("cart.py")
    session.write("cart.py", CART + TAX)
    shop.session(2).write("cart.py", f"{CART}{TAX}print(total(read_items(), None))\n")
    shop.commit("Tax")
    if history == "rebased":
        shop.tick()
        shop.git("rebase", "-q", "--force-rebase", "main")
    assert shop.authors("cart.py") == "-----111112"


def test_an_edit_that_failed_or_came_after_the_commit_wrote_nothing(shop):
    shop.session(1).call("Write", {"file_path": str(shop.folder / "cart.py"), "content": CART}, "denied", failed=True)
    shop.write("cart.py", CART)
    shop.commit("By hand")
    shop.session(2).write("cart.py", CART)
    assert shop.authors("cart.py") == "-----"


def test_lines_are_traced_through_a_rebase_a_squash_and_renames(shop):
    shop.git("checkout", "-qb", "work")
    shop.session(1).write("basket.py", CART).commit("Cart")
    shop.session(2).edit("basket.py", "def total(", f"{TAX}def total(").commit("Tax")
    shop.git("mv", "basket.py", "trolley.py")
    shop.commit("Rename")
    shop.tick()
    shop.git("rebase", "-q", "--force-rebase", "main")
    assert shop.authors("trolley.py") == "2222211111"
    shop.git("checkout", "-q", "main")
    shop.git("merge", "-q", "--squash", "work")
    shop.commit("Squashed")
    assert shop.authors("trolley.py") == "2222211111"
    (shop.folder / "src").mkdir()
    shop.git("mv", "trolley.py", "src/cart.py")
    shop.commit("Move")
    assert shop.authors("src/cart.py") == "2222211111"


def test_lines_are_traced_through_a_formatter(shop):
    shop.session(1).write("cart.py", CART + TAX).commit("Cart")
    shop.replace(
        "cart.py",
        "(subtotal, discount, rounding='half-even')",
        '(\n        subtotal,\n        discount,\n        rounding="half-even",\n    )',
    )
    shop.replace("cart.py", "    if rate is None:\n        return None", "    if rate is None: return None")
    shop.write("cart.py", "\ufeff" + shop.read("cart.py").replace("    ", "\t").replace("\n", "\r\n"))
    shop.commit("Format")
    assert shop.authors("cart.py") == "1" * 13


def test_a_person_who_only_adds_brackets_has_changed_the_line(shop):
    shop.session(1).write("cart.py", f"{CART}price = first_amount + second_amount * quantity\n").commit("Cart")
    shop.replace("cart.py", "first_amount + second_amount", "(first_amount + second_amount)")
    assert shop.authors("cart.py") == "11111-"


def test_an_edit_of_part_of_a_line_wrote_only_the_lines_that_it_changed(shop):
    shop.write("cart.py", CART)
    shop.commit("By hand")
    shop.session(1).edit("cart.py", "subtotal", "net", replace_all=True)
    shop.write("cart.py", shop.read("cart.py") + "print(net)\n")
    shop.commit("Rename a variable")
    assert shop.authors("cart.py") == "-11-1-"


@pytest.mark.parametrize(
    "cwd", ["/Users/kim/code/shop", "/srv/other-name", "C:\\Users\\kim\\shop", "/x/shop/.worktrees/a"]
)
def test_a_session_in_a_teammates_folder_counts(shop, cwd):
    shop.session(1, cwd=cwd).write("src/cart.py", CART)
    shop.commit("Cart")
    assert shop.authors("src/cart.py") == "11111"


def test_a_worktree_counts_but_another_repository_and_another_folder_do_not(home, shop):
    shop.git("worktree", "add", "-q", home.path / "elsewhere")
    shop.session(1, cwd=home.path / "elsewhere").write("tax.py", TAX)
    other = Repository(home, "other")
    other.session(2).write("cart.py", CART)
    shop.tick(100)
    shop.session(3).write("docs/cart.py", CART)
    shop.write("cart.py", CART)
    shop.commit("All")
    assert [shop.authors(path) for path in ("tax.py", "cart.py", "docs/cart.py")] == ["11111", "-----", "33333"]


def test_a_fork_that_copied_an_edit_did_not_write_it(home, shop):
    session = shop.session(2).write("cart.py", CART)
    shop.commit("Cart")
    home.sync()
    claude(home.claude, 1, [*(record | {"sessionId": uuid(2)} for record in session.records), *shop.session(3).records])
    assert shop.authors("cart.py") == "22222"


def test_patches_and_here_documents_of_codex_are_edits(home, shop):
    added = "".join(f"+{line}\n" for line in CART.splitlines())
    calls = [
        {
            "type": "custom_tool_call",
            "name": "apply_patch",
            "input": f"*** Begin Patch\n*** Add File: cart.py\n{added}*** End Patch",
        },
        {
            "type": "function_call",
            "name": "exec_command",
            "arguments": json.dumps({"cmd": f"cd src && cat <<'EOF' > tax.py\n{TAX}EOF"}),
        },
    ]
    records = [
        envelope(20 + number, "response_item", call_id=f"c{number}", **call) for number, call in enumerate(calls)
    ]
    header = codex_header(uuid(7))
    header["payload"]["cwd"] = str(shop.folder)
    codex(home.codex, uuid(7), [header, envelope(19, "response_item", **message("user", "Go")), *records])
    shop.write("cart.py", CART)
    shop.write("src/tax.py", TAX)
    shop.commit("Both")
    assert shop.authors("cart.py") == shop.authors("src/tax.py") == "77777"


def test_odd_names_and_bytes_stay_text(home, shop):
    name = '-a "b":3 é\t.py'
    shop.session(1, ATTACK).write(name, CART + ATTACK + "\n")
    write(shop.folder / name, shop.read(name).encode() + b"caf\xe9\n")
    shop.commit("Odd")
    assert shop.authors(name)[:5] == "11111"
    assert "\x1b" not in home.run("blame", "--", name).out


def test_a_repository_with_no_commit_has_only_uncommitted_lines(home, shop):
    shop.git("checkout", "-q", "--orphan", "empty")
    shop.session(1).write("cart.py", CART)
    shop.git("add", "cart.py")
    assert shop.authors("cart.py") == "11111"


@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        ("../outside.py", 2, "is not in a git repository"),
        ("untracked.py", 2, "is not tracked"),
        ("picture.png", 2, "binary"),
        ("missing.py", 1, "there is no file"),
        (".", 2, "is not a file"),
        ("README.md:2", 1, "has only 1 line"),
        ("README.md:3-1", 2, "the first comes before the last"),
    ],
)
def test_what_cannot_be_blamed_is_said_in_one_line(home, shop, target, status, cause):
    shop.session(1).write("picture.png", "\0")
    shop.commit("Picture")
    for name in ("untracked.py", "../outside.py"):
        shop.write(name, CART)
    result = home.run("blame", target, status=status)
    assert cause in result.err
    assert result.out == ""
    assert result.err.count("\n") == 1


def test_boilerplate_and_the_files_of_an_unrelated_project_prove_nothing(shop):
    ignored = "".join(f"generated-folder-{number}/\n" for number in range(9))
    shop.session(1, cwd="/home/bob/blog").write(".gitignore", ignored)
    unrelated = shop.session(2, cwd="/home/bob/game").write("cart.py", CART)
    for name in ("sprite", "level", "sound"):
        unrelated.call("Read", {"file_path": f"/home/bob/game/{name}.py"})
    shop.commit("By hand")
    assert set(shop.authors(".gitignore") + shop.authors("cart.py")) == {"-"}


def test_a_file_that_was_thrown_away_does_not_beat_the_one_that_was_committed(shop):
    shop.session(1).write("cart.py", CART + TAX)
    shop.session(2).write("cart.py", f"{CART}print(total(read_items(), None))\n")
    shop.commit("Cart")
    assert shop.authors("cart.py") == "222222"


@pytest.mark.parametrize("remover", ["the agent", "a person"])
def test_a_short_line_that_a_person_types_again_is_theirs(shop, remover):
    shop.write("cart.py", "def f():\n    pass\n")
    session = shop.session(1).edit("cart.py", "    pass", "    return None")
    if remover == "the agent":
        session.edit("cart.py", "    return None", "    return 1")
    else:
        shop.tick(20 * 86_400)
    shop.write("cart.py", "def g():\n    return None\n")
    shop.commit("By hand")
    assert shop.authors("cart.py") == "--"


def test_lines_that_an_agent_saw_with_a_command_before_it_wrote_the_file_are_not_its_own(shop):
    shop.write("cart.py", CART)
    shop.session(1).call("Bash", {"command": "cat cart.py"}, CART).write("cart.py", CART + TAX)
    shop.commit("Both")
    assert shop.authors("cart.py") == "-----11111"


def test_a_call_that_was_never_answered_wrote_nothing(shop):
    session = shop.session(1).write("tax.py", TAX).write("cart.py", CART)
    del session.records[-1]
    session.ask("Stop, I will write it")
    shop.commit("By hand")
    assert shop.authors("cart.py") == "-----"


def test_lines_that_an_agent_removed_and_put_back_stay_a_persons_after_a_rebase(shop):
    shop.git("checkout", "-qb", "work")
    shop.write("cart.py", CART)
    shop.commit("By hand")
    shop.session(1).edit("cart.py", CART, "pass\n").edit("cart.py", "pass\n", CART)
    shop.tick()
    shop.git("rebase", "-q", "--force-rebase", "main")
    assert shop.authors("cart.py") == "-----"
