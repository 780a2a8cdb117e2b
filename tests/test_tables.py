import json

import numpy as np
import pandas as pd
import pytest

from adc_gym import InputError, task_from_table
from adc_gym.data.table_files import read_table

ROWS = [
    [
        f"{0.25 * i:.2f}",
        str(1000 + 137 * i + i * i),
        ["red", "dark blue", "grün"][i % 3],
        ["NA", "EU"][i % 2],
        "ab"[i % 4 // 2],
    ]
    for i in range(40)
]
HEADER = ["size", "price", "colour", "source", "label"]


def lines(rows=ROWS, separator=",", header=HEADER):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def changed(column, change):
    return [[change(cell) if index == column else cell for index, cell in enumerate(row)] for row in ROWS]


def with_cell(row, column, cell):
    rows = [list(each) for each in ROWS]
    rows[row][column] = cell
    return rows


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return task_from_table(tmp_path / name, **options)

    return read


def contents(task):
    index = np.arange(len(task.pool))
    pool = task.pool
    return task.source_names, task.classes, pool.take_inputs(index).tolist(), pool.take_labels(index).tolist()


SAVED_AS = {
    "semicolons": lines(separator=";"),
    "decimal commas": lines(changed(0, lambda cell: cell.replace(".", ",")), ";"),
    "thousands": lines(changed(1, lambda cell: f'"${int(cell):,}.00"')),
    "capitals": lines(header=[name.title() for name in HEADER]),
    "tabs": lines(separator="\t"),
    "byte-order mark": "\ufeff" + lines(),
    "windows": lines().replace("\n", "\r\n"),
    "blank rows": "\n" + lines([*ROWS[:5], [""], [""] * 5, ["  "], *ROWS[5:], [""] * 5]),
    "title": "Survey of label quality, 2024\n\n" + lines(),
    "padded title": "Survey;;;;\n" + lines(separator=";"),
    "spaces": lines(separator=" , "),
    "empty last column": lines().replace("\n", ",\n"),
    "row numbers": lines([[str(i), *row] for i, row in enumerate(ROWS)], header=["", *HEADER]),
    "total": lines([*ROWS, ["Total", "9", "", "", ""]]),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, content):
    assert contents(read(content, "DATA.CSV")) == contents(read(lines()))


def test_every_format_gives_the_same_task(read):
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"size": float, "price": int})
    expected = contents(read(lines()))
    assert expected[:2] == (("EU", "NA"), ("a", "b"))
    assert contents(task_from_table(frame)) == expected
    assert contents(task_from_table(frame.astype({"colour": "category"}))) == expected
    assert contents(read(frame.to_parquet(), "data.parquet")) == expected
    assert contents(read(frame.to_json(orient="records", lines=True), "data.jsonl")) == expected
    assert contents(read(lines().encode("cp1252"), encoding="cp1252")) == expected


@pytest.mark.parametrize("cell", ["?", "", "N/A", " "])
def test_a_missing_number_gets_the_mean_and_a_flag(read, cell):
    rows = [[*row, "train" if i < 30 else "test"] for i, row in enumerate(with_cell(3, 0, cell))]
    inputs = read(lines(rows, header=[*HEADER, "split"])).pool.take_inputs(np.arange(30))
    assert inputs[3, 0] == 0
    assert inputs[:, 2].nonzero().tolist() == [[3]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (lines(), {"label_column": "lable"}, "no column 'lable'; it has 'size', 'price'.*'label'"),
        (lines(with_cell(6, 0, "1.5kg")), {}, r"data.csv, row 7, column 'size': '1.5kg' is not a number"),
        (lines(with_cell(6, 0, "inf")), {}, "row 7, column 'size'.*infinite"),
        (lines(with_cell(6, 2, "a,b")), {}, "data.csv, row 7: 6 cells"),
        (lines(changed(1, lambda cell: f'"{int(cell):,}"')), {}, "row 1, column 'price'.*--decimal"),
        (lines(changed(1, lambda cell: f"{cell[0]}.{cell[1:]}"), ";"), {}, "'price'.*--decimal"),
        (lines().encode("cp1252"), {}, "not utf-8 text.*--encoding"),
        (lines(header=["label", *HEADER[1:]]), {}, "two columns named 'label'"),
        (lines([]), {}, "no rows"),
        ("", {}, "no rows"),
        (lines(changed(4, lambda _: "a")), {}, "needs 2 to"),
        (lines(), {"split_column": "colour"}, "row 1, column 'colour': 'red' is not train"),
        (lines(), {"prices": {"US": 2}}, "price for 'US'.*'EU', 'NA'"),
        (lines(), {"prices": {"EU": 0}}, "price of 'EU' must be"),
        (lines(), {"columns": {"size": "big"}}, "unknown kind of column"),
        (lines(), {"kind": "regression"}, "row 1, column 'label'"),
        (lines(), {"model": "cnnn"}, "'cnnn' needs a text or an image column"),
        (lines(), {"name": "data.ods"}, r"give a \.csv"),
        (lines(), {"name": "data.xlsx"}, "not an Excel workbook"),
        ('{"label": 1}\n{oops\n', {"name": "data.jsonl"}, "data.jsonl, line 2"),
        ("PAR1 nonsense", {"name": "data.parquet"}, "cannot read .*data.parquet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_reported_with_its_place(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_naming_the_decimal_mark_settles_an_unclear_column(read):
    unclear = lines(changed(1, lambda cell: f'"{int(cell):,}"'))
    assert contents(read(unclear, decimal=".")) == contents(read(lines()))


@pytest.mark.parametrize(
    ("limit", "value"), [("table_files.MAX_TEXT_BYTES", 100), ("tables.MAX_ROWS", 39), ("tables.MAX_COLUMNS", 4)]
)
def test_input_past_a_limit_is_refused(read, monkeypatch, limit, value):
    monkeypatch.setattr(f"adc_gym.data.{limit}", value)
    with pytest.raises(InputError, match="limit"):
        read(lines())


def test_sources_can_be_crossed_or_be_the_label(read):
    crossed = read(lines(), source_column=["source", "label"])
    assert crossed.source_names == ("EU / a", "EU / b", "NA / a", "NA / b")
    assert crossed.sources_are_labels
    assert np.bincount(crossed.test.sources).tolist() == [2] * 4
    assert not read(lines()).sources_are_labels
    assert read(lines(with_cell(0, 3, "?"))).source_names == ("EU", "NA", "(blank)")


def test_kinds_are_guessed_shown_and_can_be_overridden():
    frame = pd.DataFrame(
        {
            "user_id": range(60),
            "zip": [10115, 20095] * 30,
            "day": pd.date_range("2024-01-01", periods=60),
            "note": [f"note number {i}" for i in range(60)],
            "code": [f"x{i}" for i in range(60)],
            "flag": [True, False] * 30,
            "site": ["a", "b", "c"] * 20,
            "label": np.arange(60) / 7,
        }
    )
    shown = task_from_table(frame, source_column="site").describe().splitlines()
    assert shown[0] == "data: regression"
    assert shown[3:8] == [
        "Numeric: 'zip'",
        "Categorical: 'flag'",
        "Date: 'day'",
        "Text: 'note'",
        "Ignore: 'user_id', 'code'",
    ]
    overridden = task_from_table(frame, source_column="site", columns={"zip": "categorical", "site": "categorical"})
    assert "Categorical: 'zip', 'flag', 'site'" in overridden.describe()


def test_preprocessing_ignores_test_rows_and_all_labels():
    frame = pd.DataFrame({"x": np.arange(40) / 8, "c": ["u", "v"] * 20, "source": "s", "label": np.arange(40) / 3})
    frame["split"] = ["train"] * 30 + ["test"] * 10
    other = frame.assign(label=frame.label * 100)
    other.loc[30:, ["x", "c"]] = [np.nan, "new"]
    first, second = task_from_table(frame), task_from_table(other)
    assert (first.encoder, first.model) == (second.encoder, second.model)


def test_a_test_file_is_matched_by_names_and_must_share_a_class(read, tmp_path):
    (tmp_path / "test.csv").write_text(
        lines([row[::-1] for row in ROWS if row[4] == "b"], header=HEADER[::-1]), "utf-8"
    )
    task = read(lines(), test_data=tmp_path / "test.csv")
    assert task.test.take_labels(np.arange(20)).tolist() == [1] * 20
    assert task.test.take_inputs(np.arange(1)).tolist() == task.pool.inputs[np.array([2])].tolist()
    assert task.pool.ids.tolist() == [index for index, row in enumerate(ROWS) if row[4] == "a"]
    with pytest.raises(InputError, match="share no class"):
        read(lines(changed(4, lambda cell: cell + ".")), test_data=tmp_path / "test.csv")


def test_hugging_face_class_names_are_kept(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    info = {"info": {"features": {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}}}
    table = pa.table({"x": np.arange(21) / 8, "label": [0, 1] * 10 + [-1]}, metadata={"huggingface": json.dumps(info)})
    pq.write_table(table, tmp_path / "data.parquet")
    task = task_from_table(tmp_path / "data.parquet")
    assert task.classes == task.source_names == ("cat", "dog")
    assert "first row 21" in task.describe()


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d %b %Y", '"%B %d, %Y"'])
def test_dates_are_read_in_any_clear_form(read, form):
    def dated(form):
        return lines(
            [
                [f"{day:{form}}", *row[1:]]
                for day, row in zip(pd.date_range("2024-03-01", periods=40), ROWS, strict=True)
            ]
        )

    assert contents(read(dated(form))) == contents(read(dated("%Y-%m-%d")))


def test_dates_that_read_both_ways_are_refused(read):
    with pytest.raises(InputError, match="day or the month may come first"):
        read(lines([[f"0{i % 9 + 1}/03/2024", *row[1:]] for i, row in enumerate(ROWS)]))


def test_quotation_marks_in_an_unquoted_tsv_lose_no_row(read):
    rows = with_cell(3, 2, '"so he said')
    rows[20][2] = '5" wide'
    task = read(lines(rows, "\t", ["size, cm", *HEADER[1:]]), "data.tsv")
    assert len(task.pool) + len(task.test) == 40


def test_rows_keep_their_numbers_below_blank_lines(read):
    with pytest.raises(InputError, match="row 10, column 'size'"):
        read(lines([[""], ["  "], [""] * 5, *with_cell(6, 0, "1.5kg")]))


def test_na_among_numeric_labels_is_no_class(read):
    rows = changed(4, lambda cell: str(int(cell == "a")))
    rows[5][4] = "NA"
    assert read(lines(rows)).classes == (0, 1)


def test_rows_marked_as_test_are_not_sold_beside_a_test_file(read, tmp_path):
    rows = [[*row, "train" if i < 30 else "test"] for i, row in enumerate(ROWS)]
    task = read(lines(rows, header=[*HEADER, "split"]), test_data=tmp_path / "data.csv")
    assert (task.pool.ids.tolist(), task.test.ids.tolist()) == ([*range(30)], [*range(30, 40)])


def test_new_rows_are_read_as_the_training_rows_were(read, tmp_path):
    rows = [[f"{i % 28 + 1:02}/03/2024", ["TRUE", "FALSE"][i % 2], f"{i}.5", *row[3:]] for i, row in enumerate(ROWS)]
    task = read(lines(rows, header=["day", "open", "heat_index", *HEADER[3:]]))
    new = read_table(pd.read_csv(tmp_path / "data.csv")[:2])
    assert task.encoder.columns == ["day", "heat_index", "open"]
    assert task.encoder.encode(new, None)[np.arange(2)].tolist() == task.pool.inputs[np.arange(2)].tolist()
