import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smtvqa import InputError
from smtvqa.datasets import json_stream
from smtvqa.datasets.json_stream import keyed_records, listed_records

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(max_size=600),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=4), inner),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK", 256)
        yield tmp_path_factory.mktemp("stream") / "file.json"


@settings(max_examples=25)
@given(st.lists(VALUES, min_size=1, max_size=4), VALUES, st.sampled_from([None, 1]), st.booleans())
def test_it_reads_what_json_loads_reads(path, records, info, indent, escaped):
    content = {"before": info, "list": records * 5, "after": info}
    path.write_text(json.dumps(content, indent=indent, ensure_ascii=escaped), "utf-8")
    header = {}
    assert list(listed_records(path, "list", header)) == content["list"]
    assert header == {"before": info, "after": info}
    assert dict(keyed_records(path)) == content


@given(st.integers(0, 199), st.sampled_from([None, 2]))
def test_a_fault_is_placed_where_json_loads_places_it(path, row, indent):
    text = json.dumps({"list": [{"a": f"#{n}#"} for n in range(200)]}, indent=indent)
    path.write_text(text.replace(f'"#{row}#"', "oops"))
    with pytest.raises(json.JSONDecodeError) as whole:
        json.loads(path.read_text())
    with pytest.raises(InputError, match=f"line {whole.value.lineno}, column {whole.value.colno}:"):
        list(listed_records(path, "list", {}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"list": [{"a": 1}, {"a": "cut', "Unterminated string"),
        ('{"list": [1]} {"list": [2]}', "Extra data"),
        ('{"list": [' + "[" * 100_000, "nested too deeply"),
    ],
    ids=["cut", "twice", "deep"],
)
def test_a_broken_file_is_never_half_read(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        list(listed_records(path, "list", {}))


def test_the_file_is_never_in_memory(path):
    path.write_text(json.dumps({str(n): {"text": "x" * 200} for n in range(5000)}))
    tracemalloc.start()
    count = sum(1 for _ in keyed_records(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000
    assert peak < path.stat().st_size / 10
