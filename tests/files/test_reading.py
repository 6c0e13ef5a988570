import csv
import gzip
import io
import random
import signal
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recbole_fair.errors import InputError
from recbole_fair.files.reading import text
from recbole_fair.files.reading.source import Source, read_ahead

CLEAN = "user_id,item_id,score\nu1,007,0.5\nu1,7,-1\nNA,NA,2e-3\nZoë,1e3,4\n"
ROWS = [("u1", "007", 0.5), ("u1", "7", -1), ("NA", "NA", 0.002), ("Zoë", "1e3", 4)]
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture(params=[7, 1 << 21], autouse=True)
def block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)


@pytest.fixture
def read(tmp_path):
    def read(content, name="s.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = Source(tmp_path / name, **options)
        header = source.header_with(HEADER.split(","))
        ids = {column: source.position(header, column) for column in ("user_id", "item_id")}
        table = source.read_columns(header, ids, {"score": source.position(header, "score")})
        users, items = (
            ids.values.take(ids.codes).to_pylist() for ids in map(table.ids, ("user_id", "item_id"))
        )
        return list(zip(users, items, table.complete_numbers("score"), strict=True))

    return read


SAVED_AS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN[:-1],
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "double colons": CLEAN.replace(",", "::"),
    "aligned with spaces": " " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "RecBole's types": f"user_id:token,item_id:token,score:float\n{BODY}",
    "bars": CLEAN.replace(",", "|"),
    "header spelling": f" User ID ,itemId,SCORE\n{BODY}",
    "spaces": CLEAN.replace(",", " ,\N{NO-BREAK SPACE}"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n,,,,\n"),
    "title": f"Scores, by user, for March\n,,\n{CLEAN}",
    "excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator in the header": f"{HEADER},\n{BODY}",
    "index column": "," + CLEAN.replace("\n", "\n0,")[:-2],
    "notes of two lines": f"{HEADER},note\n" + BODY.replace("\n", ',"a,\nb"\n'),
    "notes left off": f"{HEADER},note\n{BODY}",
    "files joined": CLEAN.replace("NA,NA", f"{HEADER}\nNA,NA"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "typographic minus": CLEAN.replace("-1", "−1"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, form):
    assert read(SAVED_AS[form]) == ROWS


def test_what_is_ambiguous_is_read_once_the_user_has_said_what_it_is(read):
    assert read(CLEAN.encode("cp1252"), encoding="cp1252") == ROWS
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == ROWS
    assert read(CLEAN.replace(",", ";").replace(".", ","), decimal_comma=True) == ROWS
    assert read(CLEAN.replace(",", "::"), separator="::") == ROWS
    assert read(BODY, names=("user_id", "item_id", "score")) == ROWS
    assert read(gzip.compress(CLEAN.encode()), "s.csv.gz") == ROWS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f"Title\n\n{CLEAN}\n,,\nu2,a,high\n", {}, r"s.csv, line 10: 'score' holds 'high'"),
        (f'{HEADER},note\nu,a,1,"x\ny"\nu,b,\n', {}, "line 4: 'score' holds no number"),
        (f"{CLEAN}\nu2,,1\n", {}, "line 7: 'item_id' is empty"),
        (f"{CLEAN}u2,a,0,5\n", {}, "line 6: 'u2,a,0,5' has 4 values.*decimals"),
        ("user_id;item_id;score\nu;a;1,234\n", {}, "line 2.*decimals or thousands"),
        ("user_id;item_id;score\nu;a;1.234\n", {"decimal_comma": True}, "line 2: 'score' holds '1.234'"),
        (CLEAN.encode("cp1252"), {}, "line 5: this is not UTF-8.*--encoding"),
        ((HEADER + "\nu,a,1" * 200 + "\né,a,1").encode("cp1252"), {}, "line 202: this is not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "line 1.*utf-16"),
        (CLEAN, {"encoding": "utf-99"}, "Unknown encoding"),
        (CLEAN.replace("score", "scores"), {}, "line 1: there is no column 'score'. Did you mean 'scores'"),
        (f"{HEADER},score\n", {}, "columns 3 and 4 are both named 'score'"),
        (f"u0,a,1\n{CLEAN}", {}, "line 1: this looks like a row of data"),
        ("\n\n", {}, "is empty"),
        (CLEAN, {"name": "s.xlsx"}, "Save the table as CSV"),
        (CLEAN, {"name": "s.npz"}, ".npz files are not read"),
        (CLEAN, {"name": "s.tar.gz"}, ".tar files are not read"),
        (BODY, {"names": ("user_id", "item_id", "score", "x")}, "4 names .* do not fit"),
        (CLEAN, {"name": "s.jsonl"}, "line 1: this is not JSON lines"),
        (CLEAN, {"name": "s.parquet"}, "cannot be read"),
        (CLEAN, {"name": "s.csv.gz"}, "cannot be read"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_line(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_parquet_ids_become_text_and_faults_name_the_row(read):
    def parquet(scores):
        stream = io.BytesIO()
        pq.write_table(pa.table({"User_ID": [7, 8], "item_id": [1e15, 2.0], "score": scores}), stream)
        return stream.getvalue()

    assert read(parquet(np.float32([0.5, 1])), "s.parquet") == [("7", "1" + "0" * 15, 0.5), ("8", "2", 1)]
    with pytest.raises(InputError, match="row 2: 'score' holds no number"):
        read(parquet([1.0, None]), "s.parquet")


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_the_csv_module_writes_is_read_back(read, separator):
    rng = random.Random(0)
    letters = 'ab",;é' + ("\n" if separator != "\t" else "")
    rows = [("".join(rng.choices(letters, k=4)).strip() or "u", f"i{n}", rng.random()) for n in range(150)]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([HEADER.split(","), *rows])
    assert read(stream.getvalue()) == rows


@pytest.mark.parametrize("repeats", [1, 6])
@pytest.mark.parametrize("odd", ["07", "00", "-7", "+7", "0x7", "7" * 19, "7" * 30, "٧", "7"])
def test_ids_that_are_numbers_keep_their_spelling(read, odd, repeats):
    ids = [one for one in ["0", "7", "10", odd, "7", "9" * 18] for _ in range(repeats)]
    rows = [(one, other, 1) for one, other in zip(ids, sorted(ids), strict=True)]
    assert read("\n".join([HEADER, *(",".join(map(str, row)) for row in rows)])) == rows


def test_ctrl_c_stops_a_first_block_that_takes_a_pass_over_a_whole_file(request):
    # A job that a shell started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    passed = []

    def blocks():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        passed.append(threading.Event().wait(1))
        yield "first"

    with pytest.raises(KeyboardInterrupt):
        next(read_ahead(blocks(), 1))
    assert not passed
    assert list(read_ahead(iter(range(5)), 2)) == [0, 1, 2, 3, 4]
