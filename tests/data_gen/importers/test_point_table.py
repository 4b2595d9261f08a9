import csv
import io
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from data_gen.importers.formats.point_table_columns import is_header
from data_gen.importers.formats.point_table_parsing import read_numbers, read_table
from pointing import UserError
from tests.data_gen.importers.sources import imported

TABLES = {
    "plain": "x,y\n10.5,20\n30,40\n",
    "excel": "\ufeffsep=;\r\nCells, day 1;;\r\n;;\r\n X (px) ;Y (px);\r\n10,5;20;\r\n;;\r\n30;40;\r\nTotal;60;\r\n",
    "quoted commas": 'y,x\r"20,0","10,500"\r40,30\r',
    "tabs": "# by Ana\nCenter_X\tCenter_Y\twidth\theight\n10.500\t20\t1\t1\n# checked\n30\t40\t1\t1",
    "imagej": " ,Label,X,Y,XM,YM,Slice,Counter\n1,a.png:0020-0010,10.5,20,1,1,1,0\n2,a.png,30,40,1,1,1,0\n3,Mean,20,30",
    "napari": "index,axis-0,axis-1,axis-2\n0.0,7.0,20,10.5\n1.0,7,40,30\n",
    "unnamed last column": "Y,X, \n20,10.5,1\n40,30,2\n",
    "repeated header": "x,y\n10.5,20\nx,y\n30,40\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_ordinary_variants_read_alike(tmp_path, text):
    result = imported(tmp_path, {"a.csv": text, "a.png": None}, labels=["cells"])
    assert result.points("a/cells") == [(10.5, 20), (30, 40)]


def test_a_column_of_images(tmp_path):
    text = "File Name,x,y,Class,split\na.png,1,2,cat,Train\nb,3,4,dog,valid\nA.PNG,5,6,cat,Train\nc.png,,,,Train\n"
    result = imported(tmp_path, {"points.csv": text} | {f"photos/{name}.png": None for name in "abcd"})
    assert result.answers == {
        "train": {"a/cat": 2, "a/dog": 0, "c/cat": 0, "c/dog": 0},
        "val": {"b/cat": 0, "b/dog": 1},
    }
    assert result.skipped == {"images: no annotation names them": 1}


def test_a_table_for_each_image(tmp_path):
    files = {"train/a.csv": "x,y\n5,6", "train/b.png.csv": "x,y\n", "test/c.csv": "x,y\n5,6\n7,8"}
    result = imported(tmp_path, files | dict.fromkeys(["train/a.png", "train/b.png", "test/c.png"]))
    assert result.answers == {"train": {"a/objects": 1, "b/objects": 0}, "test": {"c/objects": 2}}


def test_layers_of_one_image_are_named_by_their_files(tmp_path):
    files = {"live.csv": "index,axis-0,axis-1\n0,5,6", "dead.csv": "index,axis-0,axis-1\n0,7,8", "dish.png": None}
    result = imported(tmp_path, files, images=tmp_path / "dish.png")
    assert (result.points("dish/live"), result.points("dish/dead")) == ([(6, 5)], [(8, 7)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n10,5,20,5", "line 2 has more cells than the header's 2; with decimal commas"),
        ('x,y\n"1,234",20', "line 2: x is '1,234', which may or may not be thousands"),
        ("x;y\n1.234;20", "may or may not be thousands"),
        ("x;y\n1.200,5;2", "save the table without thousands separators"),
        ("x;y\n1,5;2.5", "decimal points too"),
        ("x,y\n1,2\n3,", "line 3: y is ''"),
        ("x,y\n1,NA", "line 2: y is 'NA'"),
        ("x,y,x\n1,2,3", "two columns called x"),
        ("x,y\n0.5,0.25", "pixels are expected"),
        ("x,y,w,h\n1,2,3,4", "corners of boxes"),
        ("x,y,slice\n1,2,1\n3,4,2", "2 planes"),
        ("x,y,label\n1,2,cat\n3,4,", "line 3 has no label"),
        ('x,y,note\n1,2,"big\n3,4,small\n', "quotation mark left open"),
        ("image,x,y\na.png,1,2\n,3,4", "line 3 names no image"),
        ("image,x,y,split\na.png,1,2,train\na.png,3,4,test", "both describe"),
        ("index,shape-type,vertex-index,axis-0,axis-1\n0,polygon,0,1,2", "points layer"),
        ("x (mm),y (mm)\n1,2", "a pixel in mm with --pixel-size"),
        ("x (m),y (m)\n1,2", "x and y, in pixels"),
        ("x %,y %\n1,2", "x and y, in pixels"),
        ("10,20\n30,40", "needs a header"),
        ("survey id,image,adult,x,y\nspring,a.png,3,8.4,54.6", r"counts \(adult\), not points"),
        ("image,label,count,x,y\na.png,adult,3,8,54\na.png,chick,1,8,54", "not points"),
        ("xmin,ymin,xmax,ymax\n50,50,10,10", "a width and a height"),
    ],
    ids=lambda value: str(value[-20:]),
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, {"a.csv": text, "a.png": None})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    points=st.lists(st.tuples(*[st.integers(0, 20_000_000)] * 2), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    places=st.integers(0, 3),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_saved_table_is_read_exactly_or_called_ambiguous(tmp_path: Path, points, separator, mark, places, line_end):
    cells = [[f"{value / 1000:.{places}f}" for value in point] for point in points]
    text = io.StringIO()
    rows = [["x", "y"], *([cell.replace(".", mark) for cell in row] for row in cells)]
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows(rows)
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    table = read_table(tmp_path / "a.csv", is_header)
    try:
        assert read_numbers(table, list(table.rows), (0, 1)) == [[float(cell) for cell in row] for row in cells]
    except UserError as error:
        assert places == 3 and (mark == "," or separator == ";") and "thousands" in str(error)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("image,x,y,label,by\na.png,1,2,cell,Anna\na.png,3,4,cell,Max\na.png,5,6,cell,Max\nTotal,9,12", {"a/cell": 3}),
        ("x,y,by\n1,2,Max\n3,4,Max", {"a/objects": 2}),
        ("x,y,label\n1,2,PD\n3,4,SD", {"a/PD": 1, "a/SD": 1}),
        ("x,y,size\n1,2,average\n3,4,big\n5,6,average", {"a/objects": 3}),
        ("image,x,y\na,1,2\nmax,3,4", {"a/objects": 1, "max/objects": 1}),
        ("image,x,y,by\na,1,2,Anna\nmax.png,,,Max", {"a/objects": 1, "max/objects": 0}),
        ("n,x,y\n1,1,2\n2,3,4\nMax,3,4", {"a/objects": 2}),
        ("image,x,y,label\na,1,2,cell\n,1,2,Sum", {"a/cell": 1}),
        (" ,Label,X,Y\n1,,1,2\n2,,3,4\n3,Mean,2,3\n4,SD,1.4,1.4\n5,Min,1,2\n6,Max,3,4", {"a/objects": 2}),
        ("x,y,labels\n1,2,cat\n3,4,dog", {"a/cat": 1, "a/dog": 1}),
        ("x,y,Name\n1,2,cat\n3,4,dog", {"a/cat": 1, "a/dog": 1}),
        ("name,x,y,class\nTom,1,2,cat", {"a/cat": 1}),
        ("name,x,y\na,1,2\na,3,4", {"a/objects": 2}),
        ("name,x,y\np1,1,2\np2,3,4", {"a/objects": 2}),
        (" ,Label,X,Y\n1,a:0001-0012,1,2\n2,a:0002-0014,3,4", {"a/objects": 2}),
        (" ,Label,X,Y\n1,MAX_stack:left,1,2\n2,MAX_stack:right,3,4", {"a/objects": 2}),
        ("Label,X,Y\na:0001-0012,1,2\nmax:0002-0014,3,4", {"a/objects": 1, "max/objects": 1}),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_totals_labels_and_titles_are_told_apart(tmp_path, text, counts):
    files = {"a.csv": text, "a.png": None} | ({"max.png": None} if "max" in text else {})
    assert imported(tmp_path, files).answers == {"train": counts}


@pytest.mark.parametrize("text", ["x,y,label\n1,2,cell\n1,2,Total", "x,y,note\n1,2,\n3,4,max"])
def test_what_may_be_a_total_or_a_point_is_refused(tmp_path, text):
    with pytest.raises(UserError, match="line 3 may be a point or a row of totals"):
        imported(tmp_path, {"a.csv": text, "a.png": None})


def test_columns_that_may_hold_the_labels_are_named(tmp_path, capsys):
    imported(tmp_path, {"a.csv": "x,y,area,Animal\n1,2,3,cat", "a.png": None})
    assert "(not read: 'Animal')" in capsys.readouterr().err
