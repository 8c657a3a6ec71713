"""What the references for entities, answers and zero-shot labels share."""

import json
from pathlib import Path
from typing import Any

from texts import LONG_PROSE

NAMES = [
    "My name is Wolfgang Schäuble and I live in Berlin, not far from Siemens AG.",
    "😍🎉 Angela Merkel 👨\u200d👩\u200d👧 met 𠮷田 Taro in São Paulo 🇧🇷,"
    " then O'Brien's U.N. team.",
    "  Two  spaces,\ta tab\nand New   York; Cafe\u0301 de Flore, \uff30aris and 東京タワー.  ",
    "Literal [CLS], [SEP] and <mask> near Zbigniew Brzezinski",
]

# Several windows for any model, with the facts in different ones.
REPORT = (
    f"😍 The bridge was designed by Ingrid Sørensen. {LONG_PROSE[:1500]}"
    f" It opened in 1932 in Trondheim 🇳🇴. {LONG_PROSE[1500:2600]}"
    " The toll for a lorry is 45 kroner, says Statens Vegvesen."
)


def write_cases(path: Path, cases: dict[str, list[dict[str, Any]]]) -> None:
    """By model, each request's `inputs` and `parameters`, and the pipeline's `result`."""
    path.write_text(json.dumps(cases, default=lambda number: number.item()))
