import pytest

from pointing import UserError
from tests.data_gen.importers.sources import cvat, imported, picture

DOTS = '<points label="dot" points="1.5,2;3,4"/>'


def test_each_kind_of_shape(tmp_path):
    corners = zip(["tl1", "bl1", "tr1", "br1", "tl2", "bl2", "tr2", "br2"], range(10, 90, 10), strict=True)
    cuboid = " ".join(f'x{corner}="{value}" y{corner}="{value / 2}"' for corner, value in corners)
    shapes = f"""{DOTS}<tag label="night"/>
        <box label="cat" xtl="80" ytl="40" xbr="120" ybr="60" rotation="90" group_id="1"/>
        <ellipse label="cat" cx="50" cy="50" rx="20" ry="5" rotation="90" group_id="1"/>
        <polygon label="cat" points="0,0;10,0;0,10" group_id="2"/>
        <mask label="cat" left="20" top="20" width="10" height="20" rle="0, 200" group_id="2"/>
        <cuboid label="cat" {cuboid}/>
        <skeleton label="cat"><points points="2,2"/><points points="4,8"/><points points="9,9" outside="1"/></skeleton>
        <polyline label="cat" points="1,1;9,9" outside="1"/>"""
    result = imported(tmp_path, {"annotations.xml": cvat(shapes), "images/a.png": None})
    assert result.points("a/dot") == [(1.5, 2), (3, 4)]
    assert result.boxes("a/cat") == [(90, 30, 110, 70), (45, 30, 55, 70), (0, 0, 30, 40), (10, 5, 80, 40), (2, 2, 4, 8)]
    assert sum(result.skipped.values()) == 3


def test_subsets_are_splits_with_their_own_folders(tmp_path):
    colors = {"Train": "red", "Validation": "blue", "Night shots": "green"}
    text = "".join(cvat(DOTS, extra=f'subset="{name}"') for name in colors).replace("</annotations><annotations>", "")
    images = {f"images/{name}/a.png": picture(color=color) for name, color in colors.items()}
    result = imported(tmp_path, images | {"annotations.xml": text})
    found = {split: row.image for split, [row] in result.splits.items()}
    assert found == dict(zip(["train", "val", "night_shots"], images.values(), strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotations><track/></annotations>", "CVAT for images"),
        (cvat('<points label="a" points="1,5,2,5"/>'), "shape 1: points is '1,5,2,5'"),
        (cvat('<box label="a" xtl="1" ytl="1" xbr="5"/>'), "ybr is missing"),
        (cvat('<blob label="a"/>'), "unknown kind of shape"),
        (cvat(DOTS + '<points points="1,2"/>'), "has no label, though others"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_cannot_be_trusted_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        imported(tmp_path, {"annotations.xml": text, "a.png": None})
