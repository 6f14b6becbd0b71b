import csv
import io

import numpy as np
import pandas as pd
import pytest

from beliefkit import FormatError
from beliefkit.io.tables.delimited import read_blocks, read_table
from beliefkit.io.tables.table import from_frame

CLEAN = "time,x,kind\n1,1.5,a\n2,,b\n3,-1200.25,a\n"


def blocks(text, wanted=("time", "x"), size=1 << 20, **options):
    data = text if isinstance(text, bytes) else text.encode()
    return list(read_blocks((data[i : i + size] for i in range(0, len(data), size)), "log.csv", wanted, **options))


def numbers(text, column="x", **options):
    return np.concatenate([block.numbers(column) for block in blocks(text, **options)])


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN + "\n\n,,\n ,,\n",
        CLEAN.replace("\n2", "\n\n  \n,,\n2"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("a\n", "a,\n"),
        CLEAN.replace(",,", ",N/A,").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace(",b", ""),
        CLEAN.upper(),
        "Buoy 7: time and x\n\nexported,today\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN.replace("\n2", "\n# the mast was moved, twice, by hand, today\n2"),
        '"time","x","kind"\n"1","1.5","a, ""b""\nc"\n"2","","b"\n"3","-1200.25",5" nail\n',
        "time   x  kind\n  1  1.5  a\n  2  nan  b \n  3 -1200.25 a\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved_and_however_it_arrives(text, size):
    np.testing.assert_array_equal(numbers(text, size=size), [1.5, np.nan, -1200.25])
    np.testing.assert_array_equal(numbers(text, "time", size=size), [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("time,x\n", "no rows"),
        ("title\ntime,y\n1,2\n", "line 2: there is no column called 'x'.*'time', 'y'"),
        ("time,x,x\n1,2,3\n", "more than one column"),
        ("time,x\n1,2\n\n2,about 3\n", "line 4: x is 'about 3'"),
        ("x,time\n2,1\n#DIV/0!,2\n", "line 3: x is '#DIV/0!'"),
        ("time,x\n1,inf\n", "line 2.*not finite"),
        ("time,x\n1,2\n2,3,5\n", "line 3: the row has 3 cells"),
        ("time,x\n1,2,5\n2,3,5\n", "line 2: the row has 3 cells"),
        ('time,x\n1,"1,234"\n', "line 2.*thousands or decimals"),
        ("time;x\n1;1.234\n2;3,5\n", "line 2.*one mark"),
        ("time;x\n1;1.234\n2;987\n", "line 2.*thousands or decimals"),
        ("time,x\nyr,\n1871,2\n", "line 2.*units"),
        ("time,x\n1,2\nEnd of export\n", "line 3: 'End of export' is not a row"),
        ('time,x\n1,2\n2,"3\n4,5\n', "line 3: a quotation mark"),
        ("time,x\n1,2\n2,3\nTotal,5\n", "line 4.*total"),
        (b"time,x\n1,2\n2,\xb5\n", "line 3.*UTF-8"),
        pytest.param("time,x\n" + "1" * 3_000_000, "line 2.*at most", id="endless line"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_by_line_and_cause(text, message):
    with pytest.raises(FormatError, match="log.csv.*" + message):
        numbers(text)


def test_an_empty_row_is_a_missing_step_where_the_table_holds_only_readings():
    np.testing.assert_array_equal(numbers("x\n1\n\n3\n\n", wanted=["x"], readings=["x"]), [1, np.nan, 3])
    np.testing.assert_array_equal(numbers("x,y\n1,1\n,\n3,3\n", wanted=["x"], readings=["x", "y"]), [1, np.nan, 3])


def test_numbered_columns_need_no_header(shared):
    path = shared / "data/general/robot/mrclam6_robot1/Robot1_Measurement.dat"
    np.testing.assert_array_equal(read_table(path, ["1", "4"]).numbers("4"), np.loadtxt(path)[:, 3])


def test_labels_match_whatever_their_case_unless_case_tells_them_apart():
    (table,) = blocks("time,x\n1, Dark\n2,\n3,none\n4,1.0\n5,a\n6,A\n7,n/a\n")
    assert table.labels("x", ["dark", "none", 1, "a", "A"]).tolist() == [0, -1, 1, 2, 3, 4, -1]
    with pytest.raises(FormatError, match="line 2: x is 'Dark', which is none of 'light'"):
        table.labels("x", ["light"])


@pytest.mark.parametrize("seed", range(25))
def test_cells_and_lines_agree_with_what_the_csv_module_wrote(seed):
    rng = np.random.default_rng(seed)
    letters = list("ab;,é" + '"\n' * (seed % 2))
    rows = [[str(i), "v" + "".join(rng.choice(letters, rng.integers(5))) + "v"] for i in range(30)]
    stream, lines = io.StringIO(), []
    writer = csv.writer(stream, delimiter=",;\t"[seed % 3])
    for row in [["time", "x"], *rows]:
        lines.append(stream.getvalue().count("\n") + 1)
        writer.writerow(row)
    tables = blocks(stream.getvalue(), size=int(rng.integers(1, 200)))
    assert [cell for table in tables for cell in table.text("x")] == [row[1] for row in rows]
    assert [line for table in tables for line in table.lines] == lines[1:]


def test_a_data_frame_reads_as_a_file_does():
    table = from_frame(pd.DataFrame({"x": [1.5, None], "n": pd.array([1, None]), "kind": ["a", None]}))
    np.testing.assert_array_equal([table.numbers("x"), table.numbers("n")], [[1.5, np.nan], [1, np.nan]])
    assert table.labels("kind", ["b", "a"]).tolist() == [1, -1]


def test_a_title_that_holds_a_wanted_word_is_not_the_header():
    assert numbers("Nile volume\n\nyear,volume\n1871,1120\n", "volume", wanted=["volume"]).tolist() == [1120]
