"""Where the fields of a fixed-width time sit in its text, so that SQL can cut them out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from airflow_timeliness.delay.formats.patterns import Piece, split_pattern
from airflow_timeliness.delay.formats.readers import DatePattern, Iso, TimeFormat, offset_minutes

# The fields of ISO 8601: what comes before each, and its value where a pattern lacks it.
_ISO_FIELDS = [
    ("", "year", "1970"),
    ("-", "month", "01"),
    ("-", "day", "01"),
    (" ", "hour", "00"),
    (":", "minute", "00"),
    (":", "second", "00"),
]
_ISO_TEXT = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.(\d{1,6}))?(Z|[+-]\d\d(?::?\d\d)?)?)?")


@dataclass(frozen=True)
class Layout:
    pieces: tuple[Piece, ...]
    """All but the offset, which can only come last."""
    offset: Piece | None = None
    likely_offsets: Mapping[str, int] = field(default_factory=dict)
    """Their minutes, by their text."""

    @classmethod
    def of(cls, pieces: Sequence[Piece]) -> Layout | None:
        offset = pieces[-1] if pieces[-1].field == "offset" else None
        fixed = tuple(pieces[:-1] if offset else pieces)
        return cls(fixed, offset) if all(piece.width for piece in fixed) else None

    @classmethod
    def shared_by(cls, texts: Sequence[str], time_format: TimeFormat) -> Layout | None:
        """The one layout in which all of a sample is written, if there is one."""
        layout = None
        if isinstance(time_format, DatePattern):
            layout = cls.of(time_format.pieces)
        elif isinstance(time_format, Iso) and texts and (first := _ISO_TEXT.fullmatch(texts[0])):
            separator, fraction, offset = first.groups()
            pattern = "yyyy-MM-dd" + (f"'{separator}'HH:mm:ss" if separator else "")
            pattern += f".{'S' * len(fraction)}" if fraction else ""
            pattern += ("X" if len(offset) in (3, 5) else "XXX") if offset else ""
            layout = cls.of(split_pattern(pattern))
        if (
            not layout
            or not texts
            or layout.fraction_width > 6
            or not all(re.fullmatch(layout.regex, t) for t in texts)
        ):
            return None
        if not layout.offset:
            return layout
        # The start of a table may show only one side of daylight saving.
        seen = dict.fromkeys(text[layout.width :] for text in texts)
        likely = dict.fromkeys(_shifted(offset, hours) for hours in (0, 1, -1) for offset in seen)
        return replace(
            layout, likely_offsets={o: offset_minutes(o) for o in likely if re.fullmatch(layout.offset.regex, o)}
        )

    @property
    def width(self) -> int:
        return sum(piece.width or 0 for piece in self.pieces)

    @property
    def fraction_width(self) -> int:
        return sum(piece.width or 0 for piece in self.pieces if piece.field == "fraction")

    @property
    def regex(self) -> str:
        return "".join(piece.regex for piece in self.pieces) + (f"({self.offset.regex})" if self.offset else "")

    @property
    def like(self) -> str:
        """A LIKE pattern for the length and the literal text, up to the offset."""
        return "".join("_" * (piece.width or 0) if piece.field else piece.letters for piece in self.pieces)

    @property
    def is_iso_with_t(self) -> bool:
        return bool(re.fullmatch(r"yyyy-MM-ddTHH:mm:ss(\.S+)?", "".join(piece.letters for piece in self.pieces)))

    @property
    def parts(self) -> list[range | str]:
        """Cuts from the text and characters of our own that, joined, spell ``yyyy-MM-dd HH:mm:ss`` and a fraction."""
        places = self._places()
        parts: list[range | str] = []
        for before, name, missing in [*_ISO_FIELDS, *([(".", "fraction", "")] if self.fraction_width else [])]:
            place, last = places.get(name), parts[-1] if parts else None
            if not place:
                parts.append(before + missing)
            elif isinstance(last, range) and last.stop + 1 == place.start and self.like[last.stop - 1] == before:
                parts[-1] = range(last.start, place.stop)  # The separator is already in place.
            elif name != "year" and self.like[: place.start - 1].endswith(before):
                parts.append(range(place.start - 1, place.stop))
            else:
                lead = "20" if name == "year" and len(place) == 2 else before
                parts += [lead, place] if lead else [place]
        return parts

    def offset_text(self, text: str) -> str:
        return f"SUBSTR({text}, {self.width + 1})"

    def _places(self) -> dict[str | None, range]:
        places, start = {}, 1
        for piece in self.pieces:
            places[piece.field] = range(start, start := start + (piece.width or 0))
        return places


def cut(text: str, part: range | str) -> str:
    """SQL for one of a layout's parts."""
    return f"'{part}'" if isinstance(part, str) else f"SUBSTR({text}, {part.start}, {len(part)})"


def _shifted(offset: str, hours: int) -> str:
    return offset if offset == "Z" else f"{int(offset[:3]) + hours:+03}{offset[3:]}"
