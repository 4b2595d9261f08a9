"""Points with a shape and a colour (binding paper, A.2.2).

`x1="38.3", y1="90.6", "shape": "star", "color": "teal". [1]`
"""

import re

from pointing.errors import UserError
from pointing.traces.bracketed import INDEX, NUMBER, BracketedPoints
from pointing.traces.format import Point

_NAME = r'[^"]{1,100}'


class Described(BracketedPoints):
    describes = True
    prompt = (
        "How many {label} does this image show? First point to each of them in turn, and after each point give "
        "its shape and color. Then end your reply with the total, as an integer in square brackets."
    )
    pattern = re.compile(
        rf'x(?P<index>{INDEX})\s*=\s*"(?P<x>{NUMBER})"\s*,\s*y{INDEX}\s*=\s*"(?P<y>{NUMBER})"\s*,\s*'
        rf'"shape"\s*:\s*"(?P<shape>{_NAME})"\s*,\s*"color"\s*:\s*"(?P<color>{_NAME})"'
    )

    def render_point(self, index: int, x: str, y: str, point: Point) -> str:
        if not all(name and re.fullmatch(_NAME, name) for name in (point.shape, point.color)):
            raise UserError(
                "the described trace needs a shape and a color, without quotation marks, for every object; "
                "use --trace numbered"
            )
        return f'x{index}="{x}", y{index}="{y}", "shape": "{point.shape}", "color": "{point.color}"'
