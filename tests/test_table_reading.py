"""A file as people save it gives the clean file's numbers, or a message that names the cause."""

import datetime
import gzip
import io

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from forms import CLEAN, HEADER, NAMES, VALUES, delimited, features_of, rows, save, with_column
from hypothesis import given
from hypothesis import strategies as st

from gpuclust.tables.reading import read_source
from gpuclust.tables.table import Reading
from gpuclust.tables.writing import Labels, write_labels

BODY = delimited(rows())
BARE = delimited(VALUES.tolist())
TOTALS = VALUES.sum(axis=0).round(3).tolist()
SWAP_MARKS = str.maketrans(".,", ",.")


def table(number, separator=","):
    return delimited([HEADER, *rows(number)], separator)


def european(value):
    return f"{value:,}".translate(SWAP_MARKS)


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, VALUES, **options)
    return text.getvalue()


NAMED_FORMS = {
    "clean": CLEAN,
    "tabs": table(repr, "\t"),
    "bars": table(repr, "|"),
    "spaces and quotes": table(repr, " "),
    "semicolons": table(repr, ";"),
    "decimal commas": table(lambda value: repr(value).replace(".", ","), ";"),
    "quoted decimal commas": table(lambda value: repr(value).replace(".", ",")),
    "thousands commas": table("{:,}".format),
    "thousands dots": table(european, ";"),
    "thousands spaces": table(lambda value: european(value).replace(".", "\xa0"), ";"),
    "thousands apostrophes": table(lambda value: f"{value:,}".replace(",", "'")),
    "exponents": table("{:.8E}".format),
    "currency": table(lambda value: f"{'-' * (value < 0)}${abs(value):,}"),
    "euros": table(lambda value: f"{european(value)} €", ";"),
    "percent": table("{}%".format),
    "units": table("{} kg".format),
    "accounting": table(lambda value: f"({-value})" if value < 0 else f" {value} "),
    "trailing minus": table(lambda value: f"{abs(value)}{'-' * (value < 0)}"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "all quoted": delimited([HEADER, *rows()], quoting=1),
    "padded quotes": delimited([HEADER, *rows()], "\t", quoting=1).replace("\t", ", "),
    "stray quote": CLEAN.replace("fir", '5" fir'),
    "line break in a cell": CLEAN.replace("ash, white", "ash\nwhite"),
    "CRLF and BOM": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "bare CR": CLEAN.replace("\n", "\r"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": table(repr, "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "sep line": "sep=;\n" + table(repr, ";"),
    "title": "Trees of 2024, draft\n\n" + CLEAN,
    "padded title": "Export;;;;\n;;;;\n" + table(european, ";"),
    "European Excel": ("Export;;;;\n;;;;\n" + table(european, ";"))
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "metadata": "Author:,Kim\nRows:,60\nYear,2024\n\n" + CLEAN,
    "comments": "# trees, measured\n# in 2024\n" + CLEAN,
    "many comments": "# a note\n" * 150 + CLEAN,
    "details like data": "1,Export,2024,5,7\n" + CLEAN,
    "crowns": table("kr {}".format),
    "shielded": table('="{}"'.format),
    "group names": "Tree,,Size,,\n" + CLEAN,
    "units row": delimited([HEADER, ["", "", "m", "kg", "[pts]"], *rows()]),
    "blank rows": CLEAN.replace("\n", "\n\n") + ",,,,\n  \n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "footnotes": CLEAN + "\nSource: a survey, 2024\n* estimated\n",
    "repeated header": delimited([HEADER, *rows()[:30], HEADER, *rows()[30:]]),
    "joined files with marks": "".join(
        "\ufeff" + delimited([HEADER, *part]) for part in (rows()[:30], rows()[30:])
    ),
    "pandas aggregates": delimited(
        [["", *NAMES], ["", *["mean"] * 3], ["plot", *[""] * 3], *([r[0], *r[2:]] for r in rows())]
    ),
    "pandas index": delimited([["", *HEADER], *([at * 3, *row] for at, row in enumerate(rows()))]),
    "R row names": delimited([HEADER[1:], *rows()], " ", quoting=1),
    "lists in cells": CLEAN.replace('"ash, white"', "fir").replace("fir", "a;b;c;d;e;f;g|h"),
    "questions below the names": delimited(
        [HEADER, ["Key", "Tree", "How tall?", "How heavy?", "How good?"], *rows()]
    ),
    "pandas groups": delimited(
        [["", *"ggg"], ["", *NAMES], ["tree", "", "", ""], *(row[1:] for row in rows())]
    ),
    "dashes for units": delimited([HEADER, ["", "", *"---"], *rows()]),
    "psql": table(repr, "|").replace("\n", "\n---+---+---+---+---\n", 1) + "(60 rows)\n",
    "sqlcmd": CLEAN.replace("\n", "\n--,----,-,-,-\n", 1) + "\n(60 rows affected)\n",
    "savetxt": savetxt(header="made today\n" + " ".join(NAMES)),
    "savetxt commas": savetxt(header=",".join(NAMES), delimiter=","),
}
UNNAMED_FORMS = {
    "numbers": BARE,
    "with text": BODY,
    "title": "My trees\n\n" + BODY,
    "decimal commas": BARE.replace(",", ";").replace(".", ","),
    "spaced decimal commas": BARE.replace(",", " ").replace(".", ","),
    "single spaces": BARE.replace(",", " "),
    "aligned": savetxt(fmt="%12.3f"),
    "comment": savetxt(header="made today"),
    "counted names": "0,1,2\n" + BARE,
    "years for names": "2019,2020,2021\n" + BARE,
    "falling years for names": "2021,2020,2019\n" + BARE,
    "falling years and a word": "2021,2020,earlier\n" + BARE,
    "hours for names": "0h,6h,24h\n" + BARE,
    "quantiles for names": "5%,95%,max\n" + BARE,
}


@pytest.mark.parametrize("form", NAMED_FORMS)
def test_forms_with_a_header(tmp_path, form):
    features = features_of(save(tmp_path, NAMED_FORMS[form]))
    assert features.names == NAMES
    np.testing.assert_array_equal(features.values, VALUES)


@pytest.mark.parametrize("form", UNNAMED_FORMS)
def test_forms_without_names(tmp_path, form):
    np.testing.assert_array_equal(features_of(save(tmp_path, UNNAMED_FORMS[form])).values, VALUES)


@pytest.mark.parametrize(
    ("text", "reading", "expected"),
    [
        ("6,15\n7,05\n12,5\n3,25\n", {}, [[6.15], [7.05], [12.5], [3.25]]),
        ("mass\n6,1\n7,5\n", {}, [[6.1], [7.5]]),
        ("6,1\n7,5\n3,2\n", {"decimal": ","}, [[6.1], [7.5], [3.2]]),
        ("6,1\n7,5\n3,2\n", {"separator": ","}, [[6, 1], [7, 5], [3, 2]]),
        ("x,y\n6,1\n7,5\n", {}, [[6, 1], [7, 5]]),
        ("7 6,1\n3 7,5\n", {}, [[7, 6.1], [3, 7.5]]),
        ("a b c\n7 6,1 2\n3 7 5\n4 1,5 1\n", {}, [[7, 6.1, 2], [3, 7, 5], [4, 1.5, 1]]),
        ("tree mass\noak 6,1\nelm 7,5\n", {}, [[6.1], [7.5]]),
        ("oak 6,05\nelm 7,15\n", {}, [[6.05], [7.15]]),
        ("oak 6,1\nelm 7,5\n", {"decimal": ","}, [[6.1], [7.5]]),
        ("plot,count\noak 6,1\nelm 7,5\n", {}, [[1], [5]]),
        ("plot,day 1\noak 6,1\nelm 7,5\n", {}, [[1], [5]]),
        ("site,Na\na,1.5\nb,2.5\nc,0.5\n", {"wanted": ["Na"]}, [[1.5], [2.5], [0.5]]),
        ("a,NA\nb,2.5\nc,0.5\nd,1.5\n", {}, [[np.nan], [2.5], [0.5], [1.5]]),
        ("a,b\n1.125,3\n2,4\n", {}, [[1.125, 3], [2, 4]]),
        ("a,b\n1,\n,\n,7\n4,5\n", {}, [[1, np.nan], [np.nan, np.nan], [np.nan, 7], [4, 5]]),
        ("a\n5\n-999\n-9999\n7\n", {}, [[5], [np.nan], [np.nan], [7]]),
        ("Body mass\n1,205.5\n950.5\n2,000.5\n", {}, [[1205.5], [950.5], [2000.5]]),
        ("a;b\n1.205;0,5\n950;1,5\n", {}, [[1205, 0.5], [950, 1.5]]),
        ("a;b\n1.205;3\n950;4\n", {"decimal": ","}, [[1205, 3], [950, 4]]),
        ("a;b\n1.205;3\n950;4\n", {"decimal": "."}, [[1.205, 3], [950, 4]]),
        ("a;b\n1.205;3\n1.200.000;4\n", {}, [[1205, 3], [1.2e6, 4]]),
        ("a;b\n1.205.000;3\n21.200.000,5 €;4\n", {}, [[1.205e6, 3], [21_200_000.5, 4]]),
        ('a,b\n"1,205",3\n950,4\n', {}, [[1205, 3], [950, 4]]),
        ("a,b\n1.205,3\n2.750,4\n", {}, [[1.205, 3], [2.75, 4]]),
        ("0,1,2\n5,1,2\n0,7,4\n", {}, [[5, 1, 2], [0, 7, 4]]),
        ("shop,2019,2020\na,5,1\nb,3000,70\n", {}, [[5, 1], [3000, 70]]),
        ("1,2,3\n4,5,6\n9,1,1\n", {}, [[1, 2, 3], [4, 5, 6], [9, 1, 1]]),
        ("5,4,3,2,1\n1,2,2,5,3\n", {}, [[5, 4, 3, 2, 1], [1, 2, 2, 5, 3]]),
        ("a,b\n20,lost\n3,5\n7,4\n", {}, [[20, np.nan], [3, 5], [7, 4]]),
        ("5 kg,2%\n3 kg,5%\n7 kg,4%\n", {}, [[5, 2], [3, 5], [7, 4]]),
        ("a,b\n$ -,3+\n$ 2.50,1\n", {}, [[0, 3], [2.5, 1]]),
        ("a,b\n1 year,3\n2 years,4\n", {}, [[1, 3], [2, 4]]),
        ("a,b\n1,3\n2\n", {"wanted": ["a", "b"]}, [[1, 3], [2, np.nan]]),
        ("a,b\n,3\n2,4\n5,#DIV/0!\ninf,1\n", {}, [[np.nan, 3], [2, 4], [5, np.nan], [np.nan, 1]]),
        ("NA,1.5\n2,4.5\n3,1.5\n", {}, [[np.nan, 1.5], [2, 4.5], [3, 1.5]]),
        ("a\n5\n-999\n7\n", {}, [[5], [np.nan], [7]]),
        ("a\n5\n-99.9\n-9999.99\n7\n", {}, [[5], [np.nan], [np.nan], [7]]),
        ("a\n-50\n-99\n40\n", {}, [[-50], [-99], [40]]),
        ("a\n5\n0\n7\nx1\n", {"missing": ("0", "x1")}, [[5], [np.nan], [7], [np.nan]]),
        ("a\n5\n<0.5\n7\n", {"skip_unreadable": True}, [[5], [np.nan], [7]]),
        ("5,9\n6.5,1.5\n7.5,2.5\n", {"header": True}, [[6.5, 1.5], [7.5, 2.5]]),
    ],
)
def test_values(tmp_path, text, reading, expected):
    np.testing.assert_array_equal(features_of(save(tmp_path, text), **reading).values, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("6,1\n7,5\n3,2\n", "two columns, or one with decimal commas"),
        ("oak 6,1\nelm 7,5\n", "two columns, or one with decimal commas"),
        ("a;b\n1.205;3\n950;4\n", "'a' has numbers like '1.205'.*--decimal"),
        ("a,b\n1.205,3.5\n950,4.5\n", "'a' has numbers like '1.205'"),
        ("a\tb\n1,205\t3\n2,400\t4\n", "'a' has numbers like '1,205'"),
        ("x,y,z\n" + BARE.replace(".", ","), "3 names, but the next has 6 cells"),
        ("5,70,900\n" + BARE, "--header or --no-header"),
        ("9000.5,8998.2,8996.1\n" + BARE, "--header or --no-header"),
        (with_column("lead", [0.7, "<0.5"] * 30), "'lead' has '<0.5' in data row 2"),
        (with_column("lead", ["<0.5"] * 60), "'lead' has '<0.5' in data row 1"),
        (with_column("mass", ["2 kg", "300 g"] * 30), "mixes the units"),
        (with_column("cap", ["$2.5M", "$3B"] * 30), "mixes the units"),
        (with_column("views", [900, "12K", "3M"] * 20), "mixes the units"),
        (with_column("views", [900, 800, "12K"] * 20), "'views' has '12K' in data row 3"),
        (with_column("pay", [900, 800, "1.5k"] * 20), "'pay' has '1.5k' in data row 3"),
        (with_column("emb", [str(np.arange(2000.0))] * 60), "'emb' has lists that were cut short"),
        (CLEAN + "id,name,score,weight,height\n" + BODY, "row 61 repeats the header in another"),
        (CLEAN + "61,ash, white,1.5,2.5,3.5\n", "data row 61 has more cells"),
        (CLEAN + BODY * 10 + "1,2,3,4,5,6\n", "data row 661 has more cells"),
        (savetxt() + "1.5 2.5\n", "data row 61 has fewer cells"),
        (CLEAN + '61,"fir,1,2,3\n62,elm,1,2,3\n', "quotes from line 62"),
        (gzip.compress(CLEAN.encode())[:200], "gzip data is damaged"),
        (b"PK\x03\x04" + bytes(100), "not a readable workbook"),
        (b"PAR1\x15" + bytes(100), "not a readable Parquet"),
        (bytes(range(256)) * 4, "not Unicode text.*--encoding"),
        ('[{"a": 1, "b": 2},\n{"a": 3, "b": 5}]', "JSON"),
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("a,b\nc,d\n", "No column holds measurements"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        features_of(save(tmp_path, content))


@pytest.mark.parametrize(("usual", "n_warnings"), [([1, 2, 3, 4, 5], 1), ([9, 29, 49, 59, 79], 0)])
def test_a_high_code_for_gaps_is_kept_with_a_warning(tmp_path, usual, n_warnings):
    features = features_of(save(tmp_path, with_column("answer", [*usual, 99] * 10)))
    assert features.values[5, 3] == 99
    assert sum("pass --missing 99." in text for text in features.warnings) == n_warnings


def test_another_encoding_can_be_named(tmp_path):
    path = save(tmp_path, CLEAN.replace("chêne", "Москва").encode("cp1251"))
    assert read_source(path, Reading(encoding="cp1251")).cells[0, 1] == "Москва"


@pytest.mark.parametrize(("separator", "late"), [(",", "1.5"), (";", "1,5")])
def test_what_comes_late_in_a_file_counts(tmp_path, separator, late):
    cells = [["a", "b"], *([row % 7, row * 3 % 11] for row in range(50_000)), [late, "unknown"]]
    features = features_of(save(tmp_path, delimited(cells, separator)))
    np.testing.assert_array_equal(features.values[-1], [1.5, np.nan])
    assert "'b' has 'unknown' in data row 50,001" in features.warnings[0]


def test_a_column_that_is_mostly_numbers_is_never_taken_for_text(tmp_path):
    features = features_of(save(tmp_path, with_column("lead", ["lost"] * 28 + [0.5, 1.5] * 16)))
    np.testing.assert_array_equal(features.values[:, 3], [np.nan] * 28 + [0.5, 1.5] * 16)
    assert "'lead' has 'lost' in data row 1 (and 27 more" in features.warnings[0]


@pytest.mark.parametrize(
    ("cells", "totals"),
    [
        ([*rows(), ["Total", "", *TOTALS]], [60]),
        ([*rows(), ["", "", *TOTALS]], [60]),
        ([*rows(), ["", "Sum", *TOTALS], ["", "Average", *VALUES.mean(axis=0).round(2)]], [60, 61]),
        ([["", "Total", *TOTALS], *rows()], [0]),
        ([*rows()[:20], ["", "Subtotal", *VALUES[:20].sum(axis=0)], *rows()[20:]], [20]),
        ([*rows()[:-1], ["60", "Total", *VALUES[-1]]], []),
    ],
)
def test_totals_are_not_measurements(tmp_path, cells, totals):
    features = features_of(save(tmp_path, delimited([HEADER, *cells])))
    assert features.totals.tolist() == totals
    assert np.isnan(features.values[totals]).all()
    np.testing.assert_array_equal(np.delete(features.values, totals, axis=0), VALUES)


def test_sums_by_chance_are_not_totals(tmp_path):
    answers = np.random.default_rng(0).integers(1, 4, (300, 3))
    plans = ["All inclusive" if row % 7 in (2, 4) else "Basic" for row in range(300)]
    rare = [1] * 3 + [0] * 296 + [3]
    cells = [[plan, *row, last] for plan, row, last in zip(plans, answers, rare, strict=True)]
    features = features_of(save(tmp_path, delimited([["plan", *"abcd"], *cells])))
    np.testing.assert_array_equal(features.values, np.column_stack((answers, rare)))


@pytest.mark.parametrize(
    "first", ["Al,ND,3.5", "Al,lost,3.5", "Al,n/a,unknown", "Al,broken,broken", "M,,"]
)
def test_a_first_record_with_words_is_no_header(tmp_path, first):
    text = f"name,x,y\n{first}\n" + "".join(f"Bo,{x},{y}\n" for x, y, _ in VALUES)
    table = read_source(save(tmp_path, text), Reading())
    assert (table.header, table.cells.height) == (["name", "x", "y"], 61)


def test_records_with_only_a_name_are_kept(tmp_path):
    text = "name,x,y\nAl Bo,,\nb,1.5,2.5\nc,3.5,1.5\nd,0.5,4.5\nEd Fa,,\n"
    names = read_source(save(tmp_path, text), Reading()).cells[:, 0]
    assert names.to_list() == ["Al Bo", "b", "c", "d", "Ed Fa"]


def workbook(folder, **sheets):
    options = {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(folder / "table.xlsx", options) as book:
        for name, cells in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(cells):
                sheet.write_row(line + 2, 1, row)
    return folder / "table.xlsx"


SHEET = [["day", "note", *NAMES], *([datetime.date(2024, 1, 2), "ok", *row] for row in VALUES)]


def test_the_sheet_with_the_table_is_found(tmp_path):
    path = workbook(tmp_path, Notes=[["About"], ["Version", 2]], Trees=[["Title"], [], *SHEET])
    features = features_of(path)
    np.testing.assert_array_equal(features.values, VALUES)
    assert features.left_out == {"day": "dates", "note": "text"}


def test_several_tables_need_a_choice(tmp_path):
    path = workbook(tmp_path, May=SHEET, June=SHEET[:31])
    with pytest.raises(ValueError, match=r"'May', 'June'.*--sheet"):
        features_of(path)
    np.testing.assert_array_equal(features_of(path, part="June").values, VALUES[:30])


def test_a_workbooks_numbers_are_never_ambiguous(tmp_path):
    path = workbook(tmp_path, Data=[["a", "b"], [1.205, "1,5"], [950, "2,5"]])
    assert features_of(path).values.tolist() == [[1.205, 1.5], [950, 2.5]]


def written_back(path):
    source = read_source(path, Reading())
    zeros = np.zeros(source.cells.height)
    write_labels(path.with_name("labels.csv"), source, Labels(zeros.astype(int), zeros))
    return pl.read_csv(path.with_name("labels.csv"), has_header=False, infer_schema=False)[:, :-2]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("chêne", "cp1252"), ("Łódź", "cp1250"), ("Győr", "iso8859_2"), ("Москва", "cp1251")],
)
def test_a_code_page_comes_back_as_it_came(tmp_path, word, encoding):
    text = CLEAN.replace("chêne", word).replace("name", word)
    source = read_source(save(tmp_path, text.encode(encoding)), Reading())
    write_labels(tmp_path / "labels.csv", source, Labels(np.zeros(60, int), np.zeros(60)))
    written = (tmp_path / "labels.csv").read_text(encoding).splitlines()
    assert [line.rsplit(",", 2)[0] for line in written] == text.splitlines()


def test_a_workbooks_text_does_not_become_formulas(tmp_path):
    cells = [["=note", "x"], ["=1+1", -1.5], ["@home", 181], ["-", 3], ["007", 4], ["-a", 5]]
    assert written_back(workbook(tmp_path, Data=cells)).rows() == [
        ("'=note", "x"),
        ("'=1+1", "-1.5"),
        ("'@home", "181"),
        ("-", "3"),
        ("007", "4"),
        ("'-a", "5"),
    ]


@given(
    notes=st.lists(st.text(" ab7é=,;'\"\n", min_size=1, max_size=8), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_cells_come_back_untouched(tmp_path_factory, notes, separator, end, encoding):
    cells = [(*HEADER, "name")]
    cells += [(*row, notes[at % len(notes)]) for at, row in enumerate(rows("{:08.3f}".format))]
    path = save(tmp_path_factory.mktemp("cells"), delimited(cells, separator, end).encode(encoding))
    assert written_back(path).rows() == cells


@given(
    seed=st.integers(0, 1000),
    digits=st.sampled_from([1, 2, 4]),
    group=st.sampled_from(["", ","]),
    is_european=st.booleans(),
    separator=st.sampled_from(",;\t|"),
    has_header=st.booleans(),
    title=st.sampled_from(["", "Sales, by shop\n\n"]),
)
def test_any_mix_of_conventions(
    tmp_path_factory, seed, digits, group, is_european, separator, has_header, title
):
    values = np.random.default_rng(seed).normal(500, 900, (20, 3)).round(digits)
    marks = SWAP_MARKS if is_european else {}
    cells = rows(lambda value: f"{value:{group}.{digits}f}".translate(marks), values)
    text = title + delimited([HEADER] * has_header + cells, separator)
    features = features_of(save(tmp_path_factory.mktemp("mix"), text))
    np.testing.assert_array_equal(features.values, values)


def test_a_matrix_is_mapped_and_not_copied(tmp_path):
    np.save(tmp_path / "rows.npy", VALUES)
    values = features_of(tmp_path / "rows.npy").values
    assert isinstance(values, np.memmap)
    np.testing.assert_array_equal(values, VALUES)


def test_archives(tmp_path):
    path = tmp_path / "rows.npz"
    np.savez(path, rows=VALUES, y=np.arange(60), about=np.array({}, object))
    np.testing.assert_array_equal(features_of(path).values, VALUES)
    np.savez(path, train=VALUES, test=VALUES[:9])
    with pytest.raises(ValueError, match=r"train, test.*--array"):
        features_of(path)
    np.testing.assert_array_equal(features_of(path, part="test").values, VALUES[:9])


def test_records_are_a_table(tmp_path):
    np.save(tmp_path / "rows.npy", np.rec.fromarrays([range(60), *VALUES.T], names=["id", *NAMES]))
    assert features_of(tmp_path / "rows.npy").names == NAMES
