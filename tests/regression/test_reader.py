"""`read_table` on the formats that spreadsheets, R, NumPy and pandas write."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from besovbnn.regression.options import ReadOptions
from besovbnn.regression.reader import read_table

CSV = "x,y\n0.5,-1250.25\n2,3e-2\n3.25,7\n"
EXPECTED_VALUES = [[-1250.25, 0.5], [0.03, 2], [7, 3.25]]
FRAME = pd.DataFrame(EXPECTED_VALUES, columns=["y", "x"])[["x", "y"]]
SEMICOLON_CSV = CSV.replace(",", ";").replace(".", ",")
SPACE_TABLE = CSV.replace(",", " ")
LABELLED_CSV = "site,x,y\na,0.5,-1250.25\nb,2,3e-2\nc,3.25,7\n"
SQUARES = "x,y\n" + "".join(f"{number},{number**2}\n" for number in range(1, 11))


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    """A function that writes text or bytes to a file and reads it. Keywords are `ReadOptions`."""
    path = tmp_path_factory.mktemp("reader") / "table.csv"

    def write_and_read(content, required=("y",), *, optional=(), fitted=None, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(
            path,
            required,
            ReadOptions(**options),
            optional=optional,
            include_others=len(required) == 1,
            fitted_options=fitted,
        )

    return write_and_read


def create_workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=1, startcol=1)
    return buffer.getvalue()


EQUIVALENT_FILES = {
    "BOM, CRLF and empty rows": "\ufeff" + SEMICOLON_CSV.replace("\n", "\r\n;\r\n\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "aligned": CSV.replace(",", " \t  ").replace("\n", " \n  "),
    "spaces and decimal commas": SEMICOLON_CSV.replace(";", " "),
    "spaces after commas": CSV.replace(",", ", "),
    "trailing delimiters": CSV.replace("\n", ",\n"),
    "title": "Trial 3, first run\n\n" + CSV,
    "title with the target's name": "Results for y\nRun 3\n" + SPACE_TABLE.replace("x", "X"),
    "separator line": "sep=;\n" + SEMICOLON_CSV,
    "comments": '# source: a log,"raw\n' + CSV + "# end\n",
    "long comment preamble": "# setting, 1, 2, 3\n" * 300 + CSV,
    "long text preamble": "instrument setting 1\n" * 300 + CSV,
    "comment with the target's name": "# y values\n" + SPACE_TABLE,
    "three header rows": CSV.replace("y\n", "y\ndose,response\nmg,%\n"),
    "NumPy": "# " + SPACE_TABLE,
    "upper case": CSV.upper(),
    "comma grouping": CSV.replace("-1250.25", '"\N{MINUS SIGN}1,250.25"'),
    "point grouping": SEMICOLON_CSV.replace("1250", "1.250"),
    "space grouping": SEMICOLON_CSV.replace("1250", "1\u202f250"),
    "repeated header": CSV.replace("\n2,", "\nx,y\n2,"),
    "hash labels": LABELLED_CSV.replace("site", "")
    .replace("\na", "\n#1")
    .replace("\nb", "\n#2")
    .replace("\nc", "\n#3"),
    "multi-line cell": LABELLED_CSV.replace("\na", '\n"Main Street,\nLeeds, UK"'),
    "inch sign": LABELLED_CSV.replace("\na", '\npipe 5"'),
    "repeated category Average": LABELLED_CSV.replace("\nb", "\nAverage").replace(
        "\nc", "\nAverage"
    ),
    "R write.csv": '"","x","y"\n"a",0.5,-1250.25\n"b",2,0.03\n"c",3.25,7\n',
    "R write.table": '"x" "y"\n"1" 0.5 -1250.25\n"2" 2 0.03\n"3" 3.25 7\n',
    "unquoted row labels": LABELLED_CSV.replace(",", " ").removeprefix("site "),
    "R write.table with commas": '"x","y"\n"1",0.5,-1250.25\n"2",2,0.03\n"3",3.25,7\n',
    "readr row labels": FRAME.to_csv(index_label="...1"),
    "semicolons in a text column": LABELLED_CSV.replace("\n", "\ntag; ").removesuffix("tag; "),
    "commented header and units": "# " + SPACE_TABLE.replace("y\n", "y\n# mg %\n# ------\n"),
    "long footer": LABELLED_CSV + "A footnote on the source\n" * 12,
    "category starting with Total": LABELLED_CSV.replace("\nb", "\nTotal hip").replace(
        "\nc", "\nTotal hip"
    ),
    "pandas to_csv": FRAME.to_csv(),
    "pandas to_string": FRAME.to_string(),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_file_gives_the_same_values(read_content, name):
    values = read_content(EQUIVALENT_FILES[name]).values
    assert [column.lower() for column in values] == ["y", "x"]
    assert (values.to_numpy().tolist(), list(values.index)) == (EXPECTED_VALUES, [1, 2, 3])


@settings(derandomize=True, database=None, max_examples=30, deadline=None)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), max_size=6),
    st.sampled_from([",.", ";,", ";.", "\t,", "\t.", " .", " ,", "|."]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_floats_round_trip_exactly(read_content, rows, marks, newline):
    rows, (delimiter, decimal) = [(0.5, 1.0), *rows], marks
    lines = (delimiter.join(repr(value).replace(".", decimal) for value in row) for row in rows)
    assert np.array_equal(read_content(newline.join([f"y{delimiter}x", *lines])).values, rows)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (LABELLED_CSV + "#d,11,9999\n", "Skipped line 5"),
        (CSV.replace("y\n", "y\n#1,9999\n"), "Skipped line 2"),
        (CSV.replace("y\n", "y\nmg,%\n"), "Skipped line 2"),
        (CSV + "4,\n", "Dropped 1 of 4 rows with missing values (y: 1): line 5."),
        (CSV.replace("x,y", "x,y,note").replace("25\n", "25,a\n"), "Too few cells on lines 3, 4"),
        (LABELLED_CSV, "Left out the column 'site'"),
        (FRAME.to_csv(index_label="id"), "Left out the row identifier 'id'"),
        (FRAME.set_axis([7, 3, 9]).to_csv(index_label="Patient ID"), "identifier 'Patient ID'"),
        (FRAME.to_csv(index_label="PatientID"), "identifier 'PatientID'"),
        (FRAME.to_string(), "took column 1 as row labels"),
        ("# " + SPACE_TABLE, "names from the comment on line 1"),
    ],
)
def test_omitted_row_or_column_is_noted(read_content, content, note):
    table = read_content(content)
    assert table.values.to_numpy().tolist() == EXPECTED_VALUES
    assert note in " ".join(table.notes)


def test_row_counter_is_a_feature_unless_it_is_a_redundant_identifier(read_content):
    assert list(read_content(SQUARES.replace("x", "id")).values) == ["y", "id"]
    assert list(read_content(FRAME.to_csv(index_label="id"), ["y", "id"]).values) == ["y", "id"]
    table = read_content(FRAME.to_csv(index_label="day"))
    assert list(table.values) == ["y", "day", "x"] and "'day' counts the rows" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message", "options", "expected_y"),
    [
        ("x;y\n1;1.250\n", r"line 2, column 'y': '1\.250' could", {"decimal": "point"}, [1.25]),
        ("x;y\n1;1.250\n", "line 2", {"decimal": "comma"}, [1250]),
        ('x,y,n\n1,2,"5 in\n3,4,a\n', "line 2 opens a quote", {"drop_lines": "2"}, [4]),
        ('x,y,n\n1,2,a\n3,4,"5 in', "line 3 opens a quote", {"drop_lines": "3"}, [2]),
        ('x,y,n\n1,2,"\n3,4,"\n5,6,a\n', "line 2 opens a quote", {"keep_lines": "2"}, [2, 6]),
        ('n,x,y\n"a\nb",1,2\nc,ten,4\n', "line 4, column 'x'", {"drop_lines": "4"}, [2]),
        ("x y\n1 1 0.1\n2 4 0.2\n", "line 1 has 2 names", {"row_labels": True}, [0.1, 0.2]),
        ("y,unit\nx,y\n1,2\n", "lines 1, 2 could each be the header", {"header": 2}, [2]),
        ("s,x,y\na,1,2\nTotal,1,2\n", "line 3 is labelled 'Total'", {"drop_lines": "3"}, [2]),
        ("x,y,s\n1,2,Mean\n3,4,b\n", "line 2 is labelled 'Mean'", {"keep_lines": "1-3"}, [2, 4]),
        (SQUARES + "55,385\n", "line 12 equals the sum", {"drop_lines": "3-10,12"}, [1, 100]),
        ("x,y\n31/01/2020,2\n", "line 2, column 'x'", {"date_format": "%d/%m/%Y"}, [2]),
        ("x\ty\n1\t\t2\n3\t4\n", "line 2 has 3 values", {"delimiter": "space"}, [2, 4]),
        ("site,y\na,1,0.1\nb,2,0.2\n", "line 1 has 2 names", {"row_labels": True}, [0.1, 0.2]),
        ("x,y,note\n1,1,250,\n2,3,\n", "line 2 has 4 values", {"drop_lines": "2"}, [3]),
        ("# x and y\n# by a logger, 2020\n1 2 3\n", "line 1 is a comment", {"header": 1}, [3]),
        ("s;x;y\na;1;2\nSumme;;2\n", "line 3 is labelled 'Summe'", {"drop_lines": "3"}, [2]),
        ("s,x,y\nEast Total,1,2\na,1,2\n", "line 2 is labelled", {"drop_lines": "2"}, [2]),
        (SQUARES.replace("y", "y\n55,385"), "line 2 equals the sum", {"drop_lines": "2-11"}, [100]),
    ],
)
def test_ambiguity_names_its_line_and_resolving_option(
    read_content, content, message, options, expected_y
):
    option = next(iter(options)).replace("_", "-")
    with pytest.raises(ValueError, match=f"{message}.*--{option}"):
        read_content(content)
    assert read_content(content, **options).values["y"].tolist() == expected_y


@pytest.mark.parametrize(
    "comment",
    ["#         date   average  day count  error", "#         date   average  day count"],
)
def test_partial_comment_header_is_rejected_but_column_numbers_work(read_content, comment):
    content = f"{comment}\n1960  1960.04   315.00    30\n1961  1961.04   316.00    31\n"
    with pytest.raises(ValueError, match=r"line 1 is a comment.*by number"):
        read_content(content, ["average", "date"])
    assert read_content(content, ["3", "2"]).values.iloc[0].tolist() == [315, 1960.04]


def test_data_row_that_resembles_a_summary_is_read(read_content):
    states = ["SC", "SD", "TN", "TX", "UT", "VT", "VA", "WA", "WV"]
    centred = [-4, 4, -3, 3, -2, 2, -1, 1, 0]  # the last value equals the sum of the others
    content = pd.DataFrame({"state": states, "x": centred, "y": centred}).to_csv(index=False)
    assert read_content(content).values["y"].tolist() == centred


def test_columns_are_numbered_from_one_without_a_header(read_content):
    values, notes, _ = read_content("1 5 0.5\n3 4 2\n", ["3"])
    assert values.to_dict("list") == {"3": [0.5, 2], "1": [1, 3], "2": [5, 4]}
    assert notes == ["There is no header, so the columns are 1 to 3."]
    content = "a,b\nsensor,7\nm,s\n1,2\n"
    assert read_content(content, ["2"], skip_rows=3).values.to_numpy().tolist() == [[2, 1]]


def test_numeric_first_row_needs_the_header_option_only_if_ambiguous(read_content):
    assert read_content("site,2020\na,7\n", ["2020"]).values["2020"].tolist() == [7]
    for content in ("0,1\n2,3\n", "a,1\n2,3\n"):
        with pytest.raises(ValueError, match=r"line 1 may be a header or data.*--header 0"):
            read_content(content, ["1"])
        assert read_content(content, ["1"], header=1).values["1"].tolist() == [3]
    assert read_content("0,1\n2,3\n", ["1"], header=0).values["1"].tolist() == [0, 2]


def test_single_column_can_have_decimal_commas(read_content):
    assert read_content("y\n1,5\n2,25\n").values["y"].tolist() == [1.5, 2.25]
    fitted = read_content("1,5;7\n", ["2"]).options
    assert read_content("1,5\n2,25\n", ["1"], fitted=fitted).values["1"].tolist() == [1.5, 2.25]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n5.185\n", 5185),
        ("x;y\n1;5,185\n", 5.185),
        ("y\n5.18\n", 5.18),
        ("x,y\n1,5.185\n", 5.185),
    ],
)
def test_fitted_decimal_mark_resolves_only_ambiguous_numbers(read_content, content, expected):
    fitted = read_content("x\ty\n1.037\t1,5\n").options
    assert read_content(content, fitted=fitted).values["y"].tolist() == [expected]


def test_fitted_decimal_point_does_not_apply_to_a_semicolon_file(read_content):
    with pytest.raises(ValueError, match="'1,250' could have decimals or thousands"):
        read_content("x;y\n1;1,250\n", fitted=read_content(CSV).options)


def test_only_required_columns_cause_a_row_to_be_dropped(read_content):
    content = "x,y,z,note\n1,2,,ok\n#N/A,3,1,\n4,,1,\n5,6,7,late\n8\n"
    values, notes, _ = read_content(content, ["y", "x"], optional=["z", "absent"])
    assert list(values.index) == [1, 4] and list(values) == ["y", "x", "z"]
    assert notes[-1] == "Dropped 3 of 5 rows with missing values (y: 2, x: 1): lines 3, 4, 6."


@pytest.mark.parametrize(
    ("cells", "expected_hours"),
    [
        (["2020-01-31", "2020-02-01"], 24),
        (["2020/01/31", "2020/01/31 06:00"], 6),
        (["2020-03-29T01:00+01:00", "2020-03-29T03:00+02:00"], 1),
    ],
)
def test_iso_dates_are_a_feature(read_content, cells, expected_hours):
    dates = read_content("date,y\n{},1\nNA,2\n{},3\n".format(*cells)).values["date"]
    assert dates[3] - dates[1] == pd.Timedelta(hours=expected_hours)


def test_date_format_makes_a_column_of_month_names_a_feature(read_content):
    values = read_content("month,y\nJan-95,1\nFeb-95,2\n", date_format="%b-%y").values
    assert values["month"].tolist() == [pd.Timestamp(1995, 1, 1), pd.Timestamp(1995, 2, 1)]


def test_invalid_date_in_a_numeric_date_format_is_rejected(read_content):
    with pytest.raises(ValueError, match="line 4, column 'x': '20200230' does not match"):
        read_content("x,y\n20200228,1\n20200229,2\n20200230,3\n", date_format="%Y%m%d")


def test_workbook_keeps_its_names_and_numbers_with_a_decimal_comma(read_content):
    frame = pd.DataFrame({"y": [1.234, 2e-30], "NA": ["1,5", "2,25"], 0.5: [1, 2]})
    values = read_content(create_workbook(data=frame), decimal="comma").values
    assert values.to_dict("list") == {"y": [1.234, 2e-30], "NA": [1.5, 2.25], "0,5": [1, 2]}


def test_workbook_sheet_is_selected_by_its_columns(read_content):
    frame = FRAME.assign(x=[1.234, 2, 3], date=pd.date_range("2020-01-01", periods=3))
    content = create_workbook(notes=pd.DataFrame({"text": ["a"]}), data=frame)
    assert read_content(content).values[["x", "y", "date"]].to_dict("list") == frame.to_dict("list")
    content = create_workbook(first=frame, second=FRAME)
    with pytest.raises(ValueError, match="--sheet"):
        read_content(content)
    assert read_content(content, sheet="second").values.to_numpy().tolist() == EXPECTED_VALUES


def test_other_zip_archive_is_rejected(read_content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", CSV)
    with pytest.raises(ValueError, match="not an xlsx workbook"):
        read_content(buffer.getvalue())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("x,y\n", "no rows"),
        ("x,z\n1,2\n", "unknown column 'y': choose from x, z"),
        ("# y values\nx z\n1 2\n", "unknown column 'y': choose from x, z"),
        ("x,y\n1,2\nten,3\n", "line 3, column 'x': 'ten' is not numeric"),
        ("x,y\n$1,2\n$2,3\n", "line 2, column 'x': '.1' is not numeric"),
        ("x,y\n1,2\n2,inf\n", "'inf' is not numeric"),
        ("x,y\n1,2\n2,3\x004\n", "line 3, column 'y'"),
        ("x,y\n1,2\n2,1e999\n", "too large"),
        ("x,y\n1,\n2,NA\n", "'y' has no values"),
        ("x,y,x\n1,2,3\n", "'x' appears twice"),
        ("x,y\n1,5,2,5\n2,5,3,5\n1,2\n1,2\n1,2\n", "line 2 has 4 values"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "line 2 has 4 values"),
        ("x y z\n1 2 3\n1 2\n4 5 6\n", "line 3 has 2 values"),
        ("x;y\n1,5;2,5\n1.5;3\n", "line 3, column 'x': '1.5' does not fit"),
        ("x,y\n2020-01-01,1\n2020-02-30,2\n", "line 3.*is not an ISO 8601 date"),
        ("x,y\n2020-01-01,1\ntoday,2\n", "line 3.*is not an ISO 8601 date"),
        ("x,y\n2020-01-01T00:00Z,1\n2020-01-02T00:00,2\n", "line 3.*has no UTC offset"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_malformed_file_raises_with_its_name_and_cause(read_content, content, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read_content(content)


@pytest.mark.parametrize("limit", ["reader.MAX_BYTES", "layout.MAX_ROWS", "rows.MAX_CELLS"])
def test_file_over_a_size_limit_is_rejected(read_content, monkeypatch, limit):
    monkeypatch.setattr(f"besovbnn.regression.{limit}", 2)
    with pytest.raises(ValueError, match="past the limit of 2"):
        read_content(CSV)
