"""Files with no header, and tables of counts."""

import json

import pytest

from pointing import UserError
from tests.data_gen.importers.sources import imported

PLACES = [(20, 30), (150, 70), (90, 50)]
A = {"a.png": None}


def lines(template):
    return "".join(template.format(x=x, y=y, l=x - 4, t=y - 4, r=x + 4, b=y + 4) + "\n" for x, y in PLACES)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("labels.csv", "cat,{x},{y},a.png,200,100"),
        ("labels.csv", "cat,{l},{t},8,8,a.png,200,100"),
        ("labels.csv", "a.png;{l};{t};{r};{b};cat;200;100"),
        ("labels.csv", "a.png,{l},{t},{r},{b},cat"),
        ("gt/a.txt", "{x} {y} 8 8 1 0"),
        ("Annotations/a.txt", "{l}  {t} {r} {b} 1 "),
        ("annotations/a.txt", "{l},{t},8,8,1,4,0,0,"),
    ],
)
def test_published_layouts_need_no_flag(tmp_path, name, template):
    result = imported(tmp_path, A | {name: lines(template), "README.txt": "Version 2"}, labels=["cat"])
    assert (result.format, result.points("a/cat")) == ("headerless", PLACES)


@pytest.mark.parametrize(
    ("name", "template", "columns"),
    [
        ("t.csv", "a.png,{y},{x}", "image,y,x"),
        ("t.csv", "a.png,{l},{t},8,8,cat", "image,left,top,width,height,label"),
        ("t.tsv", "{x},0\t{y},0\ta.png\t7", "x y image"),
        ("a.txt", "{x} {y} 8 8 1 0", "cx,cy"),
        ("a.txt", "{l} {t} 8 8 1", "left,top,width,height,label"),
        ("a.txt", "0 {l} {t} {r} {b}", ["label", "xmin", "ymin", "xmax", "ymax"]),
        ("a.txt", "7, {x}, {y}", "-,x,y"),
    ],
)
def test_other_layouts_are_refused_until_their_columns_are_named(tmp_path, name, template, columns):
    with pytest.raises(UserError, match=r"cannot tell the format.*--columns"):
        imported(tmp_path, A | {name: lines(template)})
    assert imported(tmp_path, {}, columns=columns, labels=["cat"]).points("a/cat") == PLACES


def test_named_columns_replace_a_header_and_an_empty_file_is_an_empty_image(tmp_path):
    files = {"a.csv": "Day 1\nacross,down\n" + lines("{x},{y}"), "b.csv": "", "b.png": None}
    assert imported(tmp_path, A | files, columns="x,y").answers == {"train": {"a/objects": 3, "b/objects": 0}}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [("1,2\n3,4", "a,b", "has no point"), ("1,NA\n3,4", "x,y", "line 1: y is 'NA'"), ("1,2\n3,4,5", "x,y", "line 2")],
)
def test_columns_that_do_not_fit_are_refused(tmp_path, text, columns, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, A | {"a.csv": text}, columns=columns)


def test_the_first_row_may_span_two_lines(tmp_path):
    assert list(imported(tmp_path, A | {"a.csv": '"big\ncat",20,30'}, columns="label,x,y").rows) == ["a/big cat"]


def test_visdrones_ignored_regions_are_not_objects(tmp_path):
    files = {"a.txt": lines("{l},{t},8,8,1,4,0,0") + "100,5,50,20,0,0,0,0"}
    assert imported(tmp_path, A | files).answers == {"train": {"a/objects": 3}}


@pytest.mark.parametrize("wrap", [lambda rows: "\n".join(map(json.dumps, rows)), json.dumps])
def test_records_of_points_may_be_called_json(tmp_path, wrap):
    rows = [{"filename": "a.png", "points": PLACES}, {"filename": "b.png", "points": []}]
    result = imported(tmp_path, A | {"test.json": wrap(rows), "b.png": None})
    assert result.answers == {"test": {"a/objects": 3, "b/objects": 0}}


def test_hand_counts_have_no_points_and_no_made_up_zeros(tmp_path):
    table = "Image;Label;Count\na.png;cat;12\na.png;dog;0\nb.png;Cat;3,0\nb.png;dog;\nTotal;;15"
    result = imported(tmp_path, A | {"counts.csv": table, "b.png": None})
    assert result.answers == {"train": {"a/cat": 12, "a/dog": 0, "b/cat": 3}}
    assert {row.objects for row in result.rows.values()} == {None}


def test_hand_counts_need_no_label_or_header_and_give_way_to_points(tmp_path):
    result = imported(tmp_path, A | {"t.csv": "a.png,7"}, columns="image,count", labels=["cat"])
    assert result.answers == {"train": {"a/cat": 7}}
    assert imported(tmp_path, {"t.csv": "image,count\na.png,7", "a.txt": "20 30"}).format == "xy"


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a.png,2\na.png,3", "two different counts"), *((f"a.png,{n}", "whole number") for n in ("2.5", "-1", "1.000"))],
)
def test_doubtful_counts_are_refused(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, A | {"t.csv": "image,count\n" + rows})
