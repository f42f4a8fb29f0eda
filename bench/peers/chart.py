"""Draws Taut's lead over the best peer, from the file that `race.py --json` writes."""

import argparse
import json
import math
from pathlib import Path

from budget import label
from race import ratios

WIDTH, LEFT, RIGHT, TOP, ROW, BOTTOM = 640, 130, 50, 34, 22, 26


def chart(leads: dict[str, float]) -> str:
    least = min(0, math.floor(math.log2(min(leads.values()))))
    most = max(1, math.ceil(math.log2(max(leads.values()))))
    end = TOP + ROW * len(leads)

    def across(lead: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log2(lead) - least) / (most - least)

    size = f'width="{WIDTH}" height="{end + BOTTOM}"'
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        label(WIDTH / 2, TOP - 16, "Taut's speed, as a multiple of the best peer's"),
    ]
    for tick in (2.0**power for power in range(least, most + 1)):
        shapes.append(f'<path d="M{across(tick):.1f} {TOP}V{end}" stroke="#ddd"/>')
        shapes.append(label(across(tick), end + 16, f"{tick:g}x"))
    for row, (workload, lead) in enumerate(leads.items()):
        y, ends = TOP + ROW * (row + 0.5), (across(1), across(lead))
        bar = f"M{ends[0]:.1f} {y}H{ends[1]:.1f}"
        shapes.append(f'<path d="{bar}" stroke="#26a" stroke-width="14"/>')
        shapes.append(label(LEFT - 8, y + 4, workload, "end"))
        shapes.append(label(max(ends) + 5, y + 4, f"{lead:.3g}", "start"))
    return "\n".join([*shapes, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", type=Path)
    parser.add_argument("svg", type=Path)
    args = parser.parse_args()
    leads = {
        workload: ratios(reports.pop("taut"), list(reports.values()))["speed"]
        for workload, reports in json.loads(args.race.read_text()).items()
    }
    args.svg.write_text(chart(leads))


if __name__ == "__main__":
    main()
