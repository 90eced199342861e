"""The benchmark's picture: microseconds a token, on a logarithmic axis."""

import math
from html import escape

from bench import figure

WIDTH, LEFT, RIGHT, TOP, LANE = 760, 130, 70, 78, 34

# From Okabe and Ito's palette, which colour-blind readers can tell apart; the shapes differ too.
OURS, PEER, SECOND_PEER, FLOOR = "#0072b2", "#d55e00", "#009e73", "#555555"
COLOURS = {"floor": FLOOR, "sample": OURS, "libllama": PEER, "exllamav2": SECOND_PEER}


def text(x: float, y: float, words: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {more}>{escape(words)}</text>'


def stroke(x1: float, y1: float, x2: float, y2: float, colour: str, width: int = 1) -> str:
    path = f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}"
    return f'<path d="{path}" stroke="{colour}" stroke-width="{width}"/>'


def mark(x: float, y: float, colour: str) -> str:
    if colour == OURS:
        return f'<circle cx="{x:.1f}" cy="{y}" r="5" fill="{colour}"/>'
    if colour == PEER:
        return f'<rect x="{x - 5:.1f}" y="{y - 5}" width="10" height="10" fill="{colour}"/>'
    if colour == SECOND_PEER:
        return f'<path d="M{x:.1f} {y - 6}l6 11h-12z" fill="{colour}"/>'
    return stroke(x, y - 9, x, y + 9, colour, 2)


def svg(timings: dict[str, dict[str, float]], hardware: str) -> str:
    least = math.floor(math.log10(min(min(t.values()) for t in timings.values())))
    most = math.ceil(math.log10(max(max(t.values()) for t in timings.values())))
    bottom = TOP + LANE * len(timings)

    def place(value: float) -> float:
        return LEFT + (math.log10(value) - least) / (most - least) * (WIDTH - LEFT - RIGHT)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 50}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 26, "Sampling one real row of 250,002 logits", more='font-size="17"'),
        text(16, 46, hardware, more=f'fill="{FLOOR}"'),
        text(
            (LEFT + WIDTH - RIGHT) / 2,
            bottom + 40,
            "mean microseconds a token, and the gain over the faster peer",
            "middle",
        ),
    ]
    for left, (name, colour) in zip((400, 470, 560, 650), COLOURS.items(), strict=True):
        parts += [mark(left, 62, colour), text(left + 11, 66, name)]
    for power in range(least, most + 1):
        x = place(10**power)
        parts += [
            stroke(x, TOP, x, bottom, "#dddddd"),
            text(x, bottom + 18, f"{10**power:,}", "middle"),
        ]
    for lane, (name, timing) in enumerate(timings.items()):
        y = TOP + LANE * lane + LANE // 2
        fastest = min(timing["libllama"], timing["exllamav2"])
        ours, peer = place(timing["sample"]), place(fastest)
        parts += [text(LEFT - 10, y + 4, name, "end"), stroke(ours, y, peer, y, "#999999")]
        parts += [mark(place(timing[who]), y, colour) for who, colour in COLOURS.items()]
        gain = figure(fastest / timing["sample"])
        parts.append(text((ours + peer) / 2, y - 5, f"{gain}x", "middle"))
    return "\n".join([*parts, "</svg>\n"])
