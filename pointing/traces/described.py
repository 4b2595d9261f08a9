"""Points with a shape and a colour (binding paper, A.2.2).

`x1="38.3", y1="90.6", "shape": "star", "color": "teal". [1]`
"""

import re

from pointing.errors import UserError
from pointing.traces.bracketed import INDEX, NUMBER, BracketedPoints
from pointing.traces.format import Point
from pointing.traces.numbered import Numbered

_NAME = r'[^"]{1,100}'
_PLACE = rf'x(?P<index>{INDEX})\s*=\s*"(?P<x>{NUMBER})"\s*,\s*y{INDEX}\s*=\s*"(?P<y>{NUMBER})"'


class Undescribed(BracketedPoints):
    """The paper's syntax without the shape and the colour, to measure what they add."""

    prompt = Numbered.prompt
    pattern = re.compile(_PLACE)

    def render_point(self, index: int, x: str, y: str, point: Point) -> str:
        return f'x{index}="{x}", y{index}="{y}"'


class Described(Undescribed):
    describes = True
    prompt = (
        "How many {label} does this image show? First point to each of them in turn, and after each point give "
        "its shape and color. Then end your reply with the total, as an integer in square brackets."
    )
    pattern = re.compile(rf'{_PLACE}\s*,\s*"shape"\s*:\s*"(?P<shape>{_NAME})"\s*,\s*"color"\s*:\s*"(?P<color>{_NAME})"')

    def render_point(self, index: int, x: str, y: str, point: Point) -> str:
        if not all(name and re.fullmatch(_NAME, name) for name in (point.shape, point.color)):
            raise UserError(
                "the described trace needs a shape and a color, without quotation marks, for every object; "
                "use --trace numbered"
            )
        return f'{super().render_point(index, x, y, point)}, "shape": "{point.shape}", "color": "{point.color}"'
