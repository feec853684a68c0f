import gzip
import json

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.core.codec import zstd
from moorage.proxy import exchange_parser
from moorage.proxy.exchange import Exchange
from tests.support import wire

PACKERS = {"": bytes, "gzip": gzip.compress, "zstd": zstd().compress, "br": brotli.compress}
each_dialect = pytest.mark.parametrize("dialect", wire.REPLIES)


def read(dialect, chunks, encoding=""):
    body = json.dumps(wire.request(dialect)).encode()
    sent = Exchange("l", None, "POST", wire.PATHS[dialect], 1, {}, body, "", [], 200, None, chunks, encoding)
    return exchange_parser.parse(sent)


def gist(call):
    bill = call.reply and {"input": call.reply.input, "output": call.reply.output, "cacheRead": call.reply.cache_read}
    return [each.payload for each in call.reply_messages], bill, call.model, call.error


@each_dialect
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_stream_split_at_every_byte_reads_as_the_whole_reply_does(dialect, end):
    events, whole = wire.REPLIES[dialect]
    expected = read(dialect, [json.dumps(whole).encode()])
    assert "\n".join(each.text for each in expected.reply_messages) == f"{wire.TEXT}\ncount plum"
    assert gist(expected)[1:] == (wire.BILL, "m", None)
    data = b": comment" + end.encode() * 2 + b"".join(wire.frames(events, end))
    for cut in range(len(data) + 1):
        assert gist(read(dialect, [data[:cut], data[cut:]])) == gist(expected)


@each_dialect
def test_a_stream_that_ends_at_any_byte_gives_the_reply_so_far_and_says_so(dialect):
    events, _ = wire.REPLIES[dialect]
    forms = [
        b"".join(wire.frames(events)),
        *([json.dumps(events, ensure_ascii=False).encode()] if dialect == "gemini" else []),
    ]
    for data in forms:
        texts = []
        for cut in range(len(data) + 1):
            call = read(dialect, [data[:cut]])
            texts.append("".join(each.text for each in call.reply_messages[:1]).partition("\n")[0])
            assert call.error or gist(call) == gist(read(dialect, [data]))
        assert list(dict.fromkeys(texts)) == ["".join(wire.PIECES[:count]) for count in range(4)]


@each_dialect
@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_stream_is_read_whole_or_cut_short(dialect, encoding):
    frames, pack = wire.frames(wire.REPLIES[dialect][0]), PACKERS[encoding]
    data = pack(b"".join(frames)) if encoding == "br" else b"".join(map(pack, frames))
    assert gist(read(dialect, [data], encoding)) == gist(read(dialect, frames))
    assert all(read(dialect, [data[:cut]], encoding).error for cut in range(0, len(data) // 2, 7))


def test_an_error_in_a_stream_is_the_calls_error():
    failure = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    for dialect, (events, _) in wire.REPLIES.items():
        assert read(dialect, wire.frames([*events[:3], failure])).error == "Overloaded"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "index"]), inner),
    max_leaves=4,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@each_dialect
@given(JSON)
def test_no_field_of_an_answer_can_make_parsing_fail(dialect, odd):
    events = json.loads(json.dumps(wire.REPLIES[dialect][0]))
    for holder, key in list(places(events)):
        holder[key], usual = odd, holder[key]
        assert read(dialect, wire.frames(events)).dialect == dialect
        holder[key] = usual
