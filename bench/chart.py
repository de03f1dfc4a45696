"""The README's chart."""

from html import escape

COLOURS = ["#2563eb", "#f59e0b"]
LEFT, UNIT, BAR, TOP = 120, 200, 12, 50


def draw_chart(speeds: dict[str, list[float]], peers: list[str]) -> str:
    """An SVG with a bar for each model and peer: our speed over the peer's, if that ran it."""
    row = BAR * (len(peers) + 1)
    height, width = TOP + row * len(speeds) + 10, LEFT + UNIT * max(map(max, speeds.values())) + 60
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20">Skewline\'s speed on a lone request, over that of</text>',
    ]
    for index, (peer, colour) in enumerate(zip(peers, COLOURS, strict=True)):
        shapes.append(
            f'<text x="{LEFT + 120 * index}" y="38" fill="{colour}" font-weight="bold">{escape(peer)}</text>'
        )
    for place, (model, ratios) in enumerate(speeds.items()):
        top = TOP + place * row
        shapes.append(f'<text x="{LEFT - 8}" y="{top + BAR + 4}" text-anchor="end">{escape(model)}</text>')
        for index, (ratio, colour) in enumerate(zip(ratios, COLOURS, strict=False)):
            y = top + index * BAR
            shapes.append(
                f'<rect x="{LEFT}" y="{y}" width="{ratio * UNIT:.0f}" height="{BAR - 2}" fill="{colour}"/>'
            )
            shapes.append(
                f'<text x="{LEFT + max(ratio, 1) * UNIT + 5:.0f}" y="{y + BAR - 3}">{ratio:.2f}</text>'
            )
    shapes.append(f'<path d="M{LEFT + UNIT} {TOP - 6}V{height - 16}" stroke="black" stroke-dasharray="3"/>')
    size = f'width="{width:.0f}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *shapes, "</svg>\n"])
