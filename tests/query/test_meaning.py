"""Search by meaning, with a real model."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from threading import Event

import huggingface_hub
import numpy as np
import pytest
from tokenizers import Tokenizer

import moorage
from moorage.indexes.meaning import hub
from moorage.indexes.meaning.encoder import Encoder
from moorage.indexes.meaning.models import DEFAULT_MODEL
from moorage.services import semantic
from moorage.store import connect
from tests.support import servers
from tests.support.api import serving
from tests.support.credentials import KEY
from tests.support.home import append, wait_until, write
from tests.support.transcripts import claude, claude_lines, prompt, reply, tool_use, uuid

ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
PROMPTS = {
    1: "Users get logged out after five minutes, because their auth token expires",
    2: "The Postgres query for the monthly invoices takes forty seconds",
    3: "Make the navigation bar collapse into a menu on small screens",
    4: "The Docker image is two gigabytes; shrink it",
}
# These share no word with any prompt.
SIGN_IN, SLOW_SQL = "login session timeout", "slow database billing lookup"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "default"
    hub.download(DEFAULT_MODEL, folder)
    return folder


@pytest.fixture(scope="session")
def onnx_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "minilm"
    hub.download(ONNX_MODEL, folder)
    return folder


@pytest.fixture(scope="session")
def pgvector(needs):
    needs(str(servers.PGVECTOR / "initdb"))
    with servers.Postgres("fsync=off", programs=servers.PGVECTOR) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def each_backend(request, home):
    if request.param == "postgres":
        url = request.getfixturevalue("pgvector").url
        home.new_server_store = lambda: f"{url}?schema=test_{os.urandom(6).hex()}"
        home.start_afresh()


@pytest.fixture
def history(home):
    return {
        number: claude(home.claude, number, [prompt(number * 10, text, cwd=f"/work/project{number}")])
        for number, text in PROMPTS.items()
    }


@pytest.fixture
def on(home, each_backend, history, model):
    home.run("semantic", "on", "--model", model)


def found(home, *arguments):
    return [hit["sessionId"] for hit in home.ranked(*arguments)]


def status(home):
    return home.json("semantic", "status")


def stored_vectors(home):
    with closing(connect(str(home.store))) as database, database.read() as transaction:
        return transaction.value("SELECT count(*) FROM vectors")


def add_session(home, number, *texts):
    return claude(home.claude, number, [prompt(number * 10 + index, text) for index, text in enumerate(texts)])


def hide_the_extra(monkeypatch):
    for package in ("numpy", "onnxruntime", "tokenizers"):
        monkeypatch.setitem(sys.modules, package, None)


def test_other_words_find_a_session_only_while_it_is_on(home, on):
    hit = home.ranked(SIGN_IN)[0]
    assert hit["sessionId"] == uuid(1)
    assert hit["match"] == "meaning"
    assert found(home, SLOW_SQL)[0] == uuid(2)
    home.run("semantic", "off")
    assert found(home, SIGN_IN) == []
    assert stored_vectors(home) == 0


def test_an_unrelated_query_finds_nothing(home, on):
    assert found(home, "sourdough starter hydration") == []
    assert found(home, "who won the world cup?") == []
    assert found(home, "rust borrow checker lifetimes") == []
    assert found(home, "android bluetooth pairing") == []


def test_a_vague_prompt_is_not_near_every_query(home, on):
    vague = ["what does this error mean?", "run the tests and fix what fails", "that still does not work, try again"]
    for number, text in enumerate(vague, 5):
        add_session(home, number, text)
    home.sync()
    assert found(home, "why is my cat sick?") == []
    assert found(home, "terraform state lock") == []


def test_a_script_that_the_model_does_not_know_finds_nothing_by_meaning(home, on):
    add_session(home, 5, "Почему запрос к базе данных такой медленный?", "Γιατί είναι τόσο αργό το ερώτημα;")
    home.sync()
    assert found(home, "рецепт яблочного пирога") == []
    assert found(home, "συνταγή με μήλα") == []


def test_a_model_reads_the_scripts_that_its_vocabulary_has(model, onnx_model, tmp_path):
    english, multilingual = [Encoder(model), Encoder(onnx_model)], Encoder(model)
    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    vocabulary = huggingface_hub.hf_hub_download(name, "tokenizer.json", local_dir=tmp_path)
    multilingual._tokenizer = Tokenizer.from_file(vocabulary)  # its weights are too large to be worth downloading
    for text in ("рецепт пирога", "μηλόπιτα", "苹果派的做法", "アップルパイのつくりかた", "사과 파이"):
        assert multilingual.can_read(text)
        assert not any(encoder.can_read(text) for encoder in english)


def test_the_default_model_gives_the_vectors_that_its_makers_code_does(model):
    # These are the first dimensions from Transformers 5.17. The second text is longer than the local attention.
    expected = {
        PROMPTS[1]: [0.0581, -0.0539, -0.0039, 0.0692, 0.0226, -0.0241],
        " ".join([*PROMPTS.values()] * 4): [0.0307, -0.0191, -0.0057, 0.0835, 0.0413, -0.0243],
    }
    for text, start in expected.items():
        assert Encoder(model).passage(text)[:6] == pytest.approx(start, abs=2e-4)


def test_literal_searches_get_nothing_by_meaning(home, on):
    assert found(home, SIGN_IN, "--exact") == []
    assert found(home, SIGN_IN, "--regex") == []
    assert found(home, f'"{SIGN_IN}"') == []
    assert found(home, f"{SIGN_IN}*") == []


def test_a_session_with_all_the_words_stays_first(home, on):
    shopping = "Buy apples, flour, butter, candles and a birthday card for grandmother before the party on Sunday."
    add_session(home, 5, f"{shopping} Book a yoga session. Give the puppy a timeout. Find the gym login.")
    home.sync()
    assert found(home, SIGN_IN)[:2] == [uuid(5), uuid(1)]


def test_a_session_that_waits_for_its_vectors_is_not_ranked_down(home, on):
    add_session(home, 5, "Raise the login timeout")
    assert found(home, f"{SIGN_IN} token")[0] == uuid(5)


def test_filters_confine_it(home, on):
    assert found(home, SIGN_IN, "--project", "project1") == [uuid(1)]
    assert uuid(1) not in found(home, SIGN_IN, "--project", "project2")
    assert found(home, SIGN_IN, "--until", "2001-01-01") == []
    assert found(home, SIGN_IN, "--role", "assistant") == []


def test_copied_history_is_found_once_and_outlives_its_origin(home, on):
    with moorage.open(str(home.store)) as store:
        original = store.create("original")
        original.append({"role": "user", "content": "Translate the error messages into German"})
        original.fork(id="fork")
    home.sync()
    query = "localise warnings for Germany"
    assert found(home, query) == ["original"]
    assert found(home, query, "--session", "fork") == ["fork"]
    home.run("erase", "original", "--keep-shared", "--yes")
    assert found(home, query) == ["fork"]


def test_a_user_of_the_library_finds_only_their_own(home, on):
    with moorage.open(str(home.store)) as store:
        store.for_user("ann").create("hers").append({"role": "user", "content": PROMPTS[1]})
        home.sync()
        assert [hit.session_id for hit in store.for_user("ann").search(SIGN_IN)] == ["hers"]
        assert store.for_user("bob").search(SIGN_IN) == []


def test_sessions_like_one_need_share_no_word(home, on):
    add_session(home, 5, "Login sessions time out too early, so people must sign in again")
    home.sync()
    assert found(home, "--like", uuid(1))[0] == uuid(5)


def test_a_sessions_likeness_to_itself_does_not_hide_the_others(home, on):
    add_session(home, 5, "OAuth refresh fails with invalid_grant on the callback")
    home.sync()
    assert found(home, "--like", uuid(1)) == [uuid(5)]


def test_a_search_does_not_build_vectors_and_a_sync_builds_only_the_new(home, on, history, monkeypatch):
    text = "Translate the error messages into German"
    append(history[4], claude_lines(4, [prompt(41, text), reply(42, "On it."), prompt(43, "yes")]))
    assert "does not yet cover 1 session" in home.json("search", SIGN_IN)["note"]
    embedded, embed = [], Encoder.passage
    monkeypatch.setattr(Encoder, "passage", lambda self, text: embedded.append(text) or embed(self, text))
    home.sync()
    assert embedded == [text]
    assert found(home, "localise warnings for Germany")[0] == uuid(4)


def test_building_starts_with_the_newest_and_resumes(home, on):
    add_session(home, 5, "An older session about caching thumbnails")
    add_session(home, 6, *(f"A newer session about flaky test number {number}" for number in range(60)))
    home.sessions()
    stop = Event()
    with closing(connect(str(home.store))) as database:
        semantic.catch_up(database, lambda done, total: done and stop.set(), stop=stop)
    assert stored_vectors(home) == 4 + 60
    home.sync()
    assert stored_vectors(home) == 4 + 60 + 1
    assert status(home)["waiting"] == 0


def test_a_short_answer_gets_a_vector_but_not_the_announcement_of_a_tool_call(home, on):
    records = [
        prompt(51, "Why?"),
        reply(52, "Let me look at the spreadsheet exporter first."),
        *tool_use(56, "Bash", {"command": "ls"}, "photos"),
        reply(54, "The photos are blurry because they are compressed twice."),
        prompt(55, "Thanks"),
    ]
    claude(home.claude, 5, records)
    home.sync()
    assert stored_vectors(home) == len(PROMPTS) + 1
    assert found(home, "fuzzy low quality pictures")[0] == uuid(5)


def test_vectors_are_compared_a_few_at_a_time(home, history, model, monkeypatch):
    home.run("semantic", "on", "--model", model)
    monkeypatch.setattr("moorage.store.sqlite.vectors._READ_AT_ONCE", 1)
    assert found(home, SIGN_IN) == [uuid(1)]
    assert found(home, SLOW_SQL, "--project", "/work/project2") == [uuid(2)]


def test_vectors_in_memory_follow_additions_and_replacements(home, history, model, monkeypatch):
    home.run("semantic", "on", "--model", model)
    assert found(home, SIGN_IN) == [uuid(1)]
    add_session(home, 5, "The kettle leaks whenever it boils")
    home.sync()
    assert found(home, "water drips from a hot teapot")[0] == uuid(5)
    # The same entries get other vectors, as when a newer parser reads other text from them.
    embed = Encoder.passage
    monkeypatch.setattr(Encoder, "passage", lambda self, text: embed(self, PROMPTS[1] if "kettle" in text else "-"))
    home.run("doctor", "--repair")
    home.sync()
    assert found(home, SIGN_IN) == [uuid(5)]


def test_a_credential_is_masked_before_it_is_embedded(home, on, monkeypatch):
    embedded, embed = [], Encoder.passage
    monkeypatch.setattr(Encoder, "passage", lambda self, text: embedded.append(text) or embed(self, text))
    add_session(home, 5, f"Please deploy with the key {KEY}")
    home.sync()
    [text] = embedded
    assert KEY[-20:] not in text


def test_erasure_deletes_vectors_without_the_extra(home, on, monkeypatch):
    hide_the_extra(monkeypatch)
    home.run("erase", uuid(1), "--yes")
    assert stored_vectors(home) == 3


def test_what_is_erased_while_it_is_embedded_gets_no_vector(home, on, monkeypatch):
    add_session(home, 5, "A confidential plan to buy a competitor")
    home.sessions()
    embed = Encoder.passage

    def erase_and_embed(self, text):
        assert home.spawn("erase", uuid(5), "--yes", stdout=None, stderr=None).wait() == 0
        return embed(self, text)

    monkeypatch.setattr(Encoder, "passage", erase_and_embed)
    home.sync()
    assert stored_vectors(home) == 4
    assert home.json("doctor")["problems"] == []


def test_an_entry_that_takes_the_key_of_a_removed_one_does_not_get_its_vector(home, on, monkeypatch):
    add_session(home, 5, "A confidential plan to buy a competitor")
    embed = Encoder.passage

    def replace_and_embed(self, text):
        """Put the text of the first entry in the place of the last, as a push can."""
        with closing(connect(str(home.store))) as database, database.write() as transaction:
            transaction.execute(
                "UPDATE entries SET (generation, start, length) ="
                " (SELECT generation, start, length FROM entries ORDER BY key LIMIT 1)"
                " WHERE key = (SELECT max(key) FROM entries)"
            )
        return embed(self, text)

    monkeypatch.setattr(Encoder, "passage", replace_and_embed)
    home.sync()
    assert stored_vectors(home) == 4


def test_no_vector_is_added_once_it_is_turned_off(home, on, monkeypatch):
    add_session(home, 5, "A confidential plan to buy a competitor")
    embed = Encoder.passage

    def turn_off_and_embed(self, text):
        with closing(connect(str(home.store))) as database:
            semantic.turn_off(database)
        return embed(self, text)

    monkeypatch.setattr(Encoder, "passage", turn_off_and_embed)
    home.sync()
    assert stored_vectors(home) == 0


def test_repair_rebuilds_the_vectors(home, on):
    with closing(connect(str(home.store))) as database, database.write() as transaction:
        transaction.execute("UPDATE vectors SET vector = (SELECT vector FROM vectors ORDER BY entry LIMIT 1)")
    home.run("doctor", "--repair")
    assert found(home, SIGN_IN)[0] == uuid(1)
    assert found(home, SLOW_SQL)[0] == uuid(2)


def test_a_loaded_backup_has_it_off(home, on, model):
    home.run("backup", home.path / "backup.db")
    home.start_afresh()
    home.run("load", home.path / "backup.db")
    assert not status(home)["on"]
    assert home.json("semantic", "on", "--model", model)["vectors"] == 4


def test_without_the_extra_or_the_model_words_still_work(home, history, model, monkeypatch):
    folder = shutil.copytree(model, home.path / "model")
    home.run("semantic", "on", "--model", folder)
    shutil.rmtree(folder)
    result = home.json("search", "docker")
    assert result["hits"][0]["sessionId"] == uuid(4)
    assert "is not on this machine" in result["note"]
    hide_the_extra(monkeypatch)
    assert "moorage[semantic]" in home.json("search", "docker")["note"]
    assert "moorage[semantic]" in home.run("semantic", "on", status=1).err
    add_session(home, 5, "One more session, which has to wait")
    assert "moorage[semantic]" in home.run("sync").err


def test_the_server_embeds_new_history(home, history, model):
    home.run("semantic", "on", "--model", model)
    with serving(home, patches={"server.embedder:_INTERVAL_SECONDS": "0.05"}):
        add_session(home, 5, "Translate the error messages into German")
        wait_until(lambda: stored_vectors(home) == 5)


def test_a_model_is_downloaded_by_name_and_then_works_offline(home, history):
    assert "Downloading" in home.run("semantic", "on", "--model", ONNX_MODEL).err
    assert "Downloading" not in home.run("semantic", "on").err
    modules = imported_by("search", SIGN_IN)
    assert "onnxruntime" in modules
    assert "huggingface_hub" not in modules


def test_the_runtime_is_started_without_telemetry(onnx_model, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "true")
    Encoder(onnx_model)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_while_it_is_off_no_command_imports_numpy(home, history):
    assert "numpy" not in imported_by("sync")
    assert "numpy" not in imported_by("search", "docker")


def imported_by(*arguments):
    script = "import sys; from moorage import cli\ntry: cli.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    ).stderr.split()


def test_safetensors_agree_with_onnx_and_a_new_model_replaces_the_vectors(home, history, onnx_model):
    home.run("semantic", "on", "--model", onnx_model)
    assert found(home, SIGN_IN)[0] == uuid(1)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    folder = home.path / "safetensors"
    huggingface_hub.snapshot_download(name, local_dir=folder, allow_patterns=["*.json", "model.safetensors"])
    assert np.dot(Encoder(folder).passage(PROMPTS[1]), Encoder(onnx_model).passage(PROMPTS[1])) > 0.98
    with closing(connect(str(home.store))) as database:
        semantic.turn_on(database, str(folder), print)
    assert stored_vectors(home) == 0


def test_a_model_that_does_not_work_changes_nothing(home, history, model):
    home.run("semantic", "on", "--model", model)
    broken = write(home.path / "broken/model.onnx", b"not a model").parent
    assert "neither a folder nor" in home.run("semantic", "on", "--model", "../nowhere", status=2).err
    assert "no model in" in home.run("semantic", "on", "--model", home.claude, status=2).err
    assert "needs tokenizer.json" in home.run("semantic", "on", "--model", broken, status=2).err
    assert found(home, SIGN_IN)[0] == uuid(1)


def test_a_postgres_server_without_pgvector_refuses(home, history, model, target_on, postgres):
    if postgres.query("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip("this machine's PostgreSQL has pgvector")
    home.new_server_store = lambda: target_on("postgres")
    home.start_afresh()
    assert "Install pgvector" in home.run("semantic", "on", "--model", model, status=3).err
    assert found(home, "docker") == [uuid(4)]
