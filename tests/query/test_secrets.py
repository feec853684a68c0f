import json
from base64 import b64encode
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import moorage
from moorage import store
from moorage.core import secret_patterns
from moorage.core.redaction import mask, mask_title
from moorage.store.blocks import BLOCK_BYTES
from tests.support.api import serving
from tests.support.credentials import KEY, SECRET, made_up
from tests.support.home import append, write
from tests.support.transcripts import claude, claude_lines, prompt, tool_use, uuid

_PEM = [made_up(64), made_up(63) + "+", made_up(22) + "=="]
_HEAD, _TAIL = (f"-----{end} RSA PRIVATE KEY-----" for end in ("BEGIN", "END"))
# The kind, a text with a place for each secret part, and those.
FOUND = [
    *(
        ("Anthropic key", f"sk-ant-{form}-{{}}", SECRET)
        for form in ("api03", "admin01", "oat01", "ort01", "sid02", "new99")
    ),
    ("Anthropic key", "keysk-ant-{}", SECRET),
    ("OpenAI-style key", "OPENAI_API_KEY=sk-proj-{}", SECRET + "_a-b"),
    ("OpenAI-style key", "\x1b[32msk-{}\x1b[0m", made_up(48)),
    ("Google key", "https://maps.example/?key=AIza{}&q=1", made_up(35)),
    ("AWS key id", "id\nAKIA{}", made_up(16).upper()),
    ("Assigned secret", "aws_secret_access_key = {}", made_up(38) + "/+"),
    ("Assigned secret", '{{"SecretAccessKey": "{}"}}', made_up(40)),
    ("Azure key", "AccountName=a;AccountKey={};", made_up(86) + "=="),
    ("GitHub token", "https://x-access-token:ghs_{}@example.com/r.git", made_up(36)),
    ("GitHub token", "github_pat_{}", made_up(82)),
    ("Slack token", "xoxb-{}", "12345-" + made_up(24)),
    ("JSON web token", "eyJ{}.eyJ{}.{}", made_up(20), made_up(40), made_up(43)),
    ("Authorization header", 'curl -H "Authorization: Bearer {}"', made_up(30)),
    ("Cookie", 'curl -H "Cookie: lang=en; session={}; theme=dark"', made_up(32)),
    ("Cookie", "set-cookie: sid={}; Path=/", made_up(24)),
    ("Secret after a flag", "psql --db-password {} shop", made_up(12)),
    ("Secret after a flag", 'deploy --token "{}"', made_up(20)),
    ("Password in a URL", "postgres://app:{}@db.example/shop", "hunter2"),
    ("Password in a URL", "redis://:{}@cache", "p@ss-wörd"),
    ("Assigned secret", "     3→DB_PASSWORD={}\nPORT=1", "hunter"),
    ("Assigned secret", 'export SECRET_KEY_BASE="{}"', "two wörds\\x"),
    ("Assigned secret", "  POSTGRES_PASSWORD: {}", made_up(12)),
    ("Assigned secret", 'password          = "{}"', made_up(12)),
    ("Assigned secret", "DB_PASSWORD_PROD={}", "$Zq8v(x'k[2"),
    ("Assigned secret", "POSTGRES_PASSWORD: {}\n", "correcthorsebattery"),
    ("Assigned secret", "- name: DB_PASSWORD\n  value: {}", made_up(12)),
    ("Assigned secret", "os.environ['API_KEY'] = '{}'", made_up(12)),
    ("Assigned secret", "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K={}", made_up(12)),
    ("Anthropic key", "\x1b[01;31msk-ant\x1b[m\x1b[K-api03-{}\x1b[1m{}", made_up(20), made_up(30)),
    ("Authorization header", '{{"authorization": "Basic {}"}}', made_up(30)),
    ("Private key", "\n".join(f"{'deploy/' * 5}key.pem:{line}" for line in (_HEAD, "{}", "{}", "{}", _TAIL)), *_PEM),
    ("Private key", f"{_HEAD}\n{{}}\n{{}}\n{{}}\n{_TAIL}", *_PEM),
    ("Private key", f"1\t{_HEAD}\r\n2\tProc-Type: 4,ENCRYPTED\r\n3\t\r\n4\t{{}}\r\n5\t{{}}", *_PEM[:2]),
]
HARMLESS = [
    *("login --password $PASSWORD1", "use --token instead of that", "Cookie: lang=en", "--password <password1>"),
    *("const API_KEY = config.apiKey;", "access_token = oauth2.access_token", "if API_KEY == something_else"),
    *(
        "task-1234567890123456789012345",
        "pip install sk-learn-is-not-the-name-of-it",
        "MAX_TOKENS=4096",
        "PWD=/home/dev",
    ),
    *("API_KEY=$OTHER_KEY", "API_KEY=<your key>", 'API_KEY = os.environ["API_KEY"]', "TOKEN=your-token-here"),
    *("password=password", "token = get_token(user1)", "sorted(rows, key=lambda1 row)", "API_KEY: required"),
    *("https://example.com:8080/a@b", "postgres://app:${PASSWORD}@db", f"if '{_HEAD}' in text or '{_TAIL}' in text:"),
    *('{"input_tokens": 12345678, "cache_key": "a1b2c3d4e5f6"}', "Bearer authentication-is-described"),
]


def forms(text):
    """As it is, in JSON with and without escapes, and in JSON within JSON."""
    return [
        each.encode()
        for each in (text, json.dumps([text]), json.dumps([text], ensure_ascii=False), json.dumps([json.dumps([text])]))
    ]


@pytest.mark.parametrize(("kind", "template", "parts"), [(kind, text, parts) for kind, text, *parts in FOUND])
def test_each_kind_is_found_once_and_masked_whole_however_deep_in_json(kind, template, parts):
    for depth, data in zip((0, 1, 1, 2), forms(template.format(*parts)), strict=True):
        assert len([found for found in secret_patterns.find(data) if found.prefix]) == 1
        assert kind in (found.kind for found in secret_patterns.find(data)) or "@example" in template
        text = (masked := mask(data)).decode()
        for _ in range(depth):
            [text] = json.loads(text)
        assert [part for part in parts for end in (part[:4], part[-4:]) if end in text] == []
        assert len(masked) == len(data)
        assert secret_patterns.find(masked) == []
        assert text[-1] in (template[-1], "*")


@pytest.mark.parametrize("text", HARMLESS)
def test_code_and_placeholders_are_left_alone(text):
    assert [mask(data) for data in forms(text)] == forms(text)


_PIECES = [
    "API_KEY",
    "PASSWORD",
    "password",
    "=",
    ": ",
    '"',
    "'",
    "\\",
    "\n",
    "u",
    "é",
    "\x01",
    " ",
    "://a:",
    "@",
    "sk-",
    "Bearer ",
]
_TEXT = st.lists(st.sampled_from([*_PIECES, _HEAD, _TAIL, made_up(44), "a1"]), max_size=8).map("".join)


@settings(max_examples=600)
@given(st.lists(st.tuples(_TEXT, _TEXT | st.integers(10**45, 10**46)), max_size=3), st.booleans())
def test_masking_never_changes_the_shape_of_json(pairs, escapes):
    def shape(value):
        return list(map(shape, value)) if isinstance(value, list | tuple) else value if isinstance(value, int) else ""

    data = json.dumps([dict([pair]) for pair in pairs], ensure_ascii=escapes, separators=(",", ":")).encode()
    assert shape(json.loads(mask(data), object_pairs_hook=list)) == shape([[pair] for pair in pairs])


@pytest.fixture
def leaky(home):
    lines = [
        {"type": "queue-operation", "content": KEY},
        prompt(1, f"Use {KEY}"),
        *tool_use(2, "Bash", {}, "DB_PASSWORD=hunter22"),
    ]
    path = claude(home.claude, 1, lines)
    write(path.with_suffix("") / "tool-results/big.txt", b"x " * (BLOCK_BYTES // 2 - 10) + KEY.encode())
    with moorage.open() as store:
        store.create("chat").append(
            {
                "role": "user",
                "content": "word " * 36 + KEY,
                "env": {"APP_SECRET": "hunter22"},
                "serialised": KEY.encode(),
            }
        )


def test_secrets_says_where_each_is_and_shows_none(home, on_each_backend, leaky):
    found = {
        each["masked"]: {(p["sessionId"], p["seq"]) for p in each["places"]} for each in home.json("secrets")["secrets"]
    }
    assert found == {f"sk-ant-…{SECRET[-4:]}": {("chat", 1), (uuid(1), 2)}, "APP_SECRET=…": {("chat", 1), (uuid(1), 4)}}
    shown = home.run("secrets")
    assert "00000000 #2" in shown.out
    assert "Only known shapes" in shown.err
    assert "hunter" not in shown.out
    assert SECRET[:8] not in shown.out
    assert "No likely credential" in home.run("secrets", "--agent", "pi").out


@pytest.mark.parametrize("form", ["raw", "json", "markdown", "html"])
@pytest.mark.parametrize("session", [uuid(1), "chat"])
def test_every_export_can_be_redacted(home, leaky, form, session):
    plain, redacted = (home.run("export", session, "--format", form, *flag).out for flag in ([], ["--redact"]))
    assert SECRET in plain
    assert "sk-ant-*" in redacted.replace("\\", "")
    assert b64encode(KEY.encode()).decode()[:40] not in redacted
    assert SECRET[:4] not in redacted
    assert "hunter22" not in redacted


def test_a_key_across_two_blocks_is_masked_also_through_the_api(home):
    filler = prompt(1, "")
    room = BLOCK_BYTES - claude_lines(1, [filler]).index(b'""') - 30
    path = claude(home.claude, 1, [prompt(1, "x" * room + " " + KEY)])
    expected = path.read_bytes().replace(KEY.encode(), b"sk-ant-".ljust(len(KEY), b"*"))
    assert home.run("export", uuid(1), "--format", "raw", "--redact").data == expected
    with (
        serving(home) as server,
        closing(server.send("GET", f"/v1/sessions/{uuid(1)}/export?format=raw&redact=true")) as sent,
    ):
        assert sent.getresponse().read() == expected


@pytest.mark.parametrize("title", ["DB_PASSWORD: {} why does it fail", "- name: DB_PASSWORD value: {} fix this"])
def test_a_title_that_was_made_of_several_lines_is_masked(title):
    assert mask_title(title.format("correcthorse")) == title.format("*" * 12)


def test_a_key_across_two_entries_of_a_saved_output_is_masked(home):
    key = "-----BEGIN PRIVATE KEY-----\n" + f"{made_up(64)}\n" * 20 + "-----END PRIVATE KEY-----\n"
    transcript = claude(home.claude, 1, [prompt(1, "Show it")])
    write(transcript.with_suffix("") / "tool-results/out.txt", (b"log line\n" * 2**18)[: 2**20 - 150] + key.encode())
    exported = home.run("export", uuid(1), "--redact", "--format", "json").out
    assert "END PRIVATE KEY" in exported
    assert made_up(64) not in exported


@pytest.mark.usefixtures("on_each_backend")
def test_a_second_scan_reads_only_what_changed_and_finds_what_a_first_scan_would(home, monkeypatch):
    padding = [prompt(number, "word " * 20_000) for number in range(10, 20)]
    claude(home.claude, 1, [prompt(1, f"first {KEY}"), *padding])
    growing = claude(home.claude, 2, [prompt(30, "clean so far")])
    claude(home.claude, 3, [prompt(40, "word " * 20_000)])
    home.sync()
    with moorage.open(home.store) as opened:
        opened.create("chat").append({"role": "user", "content": f"DB_PASSWORD={made_up(12)}"})
    first, scanned, find = home.json("secrets"), [], secret_patterns.find
    assert len(first["secrets"]) == 2
    monkeypatch.setattr(secret_patterns, "find", lambda data: scanned.append(len(data)) or find(data))
    assert home.json("secrets") == first
    assert sum(scanned) < 2 * secret_patterns.MAX_SECRET_BYTES

    append(growing, claude_lines(2, [prompt(31, f"ghp_{made_up(36)}")]))
    with moorage.open(home.store) as opened:
        opened.get("chat").append({"role": "user", "content": f"xoxb-12345-{made_up(24)}"})
    home.run("erase", uuid(1), "--yes")
    later = home.json("secrets")
    assert len(later["secrets"]) == 3
    [memo] = (home.data / "memos").iterdir()
    memo.write_bytes(b"damaged")
    assert home.json("secrets") == later


def test_a_session_that_could_not_be_read_is_scanned_again_after_its_repair(home):
    claude(home.claude, 1, [prompt(1, f"first {KEY}")])
    home.sync()
    with closing(store.connect(str(home.store))) as database, database.write() as transaction:
        transaction.execute("UPDATE blocks SET data = x'00'")
    assert home.json("secrets")["secrets"] == []
    home.run("doctor", "--repair")
    assert len(home.json("secrets")["secrets"]) == 1
