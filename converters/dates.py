"""Dates as people type them."""

import re
from collections.abc import Iterable
from datetime import date, datetime

from dateutil.parser import parse

_NUMERIC = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})\b")
_HAS_TIME = re.compile(r"\d:\d\d|\d[T_]\d{4}|\d{14}")


def _day_first(texts: list[str]) -> bool:
    """Whether dates such as 01/02/2024 start with the day, judged from all of them together."""
    numeric = [match for text in texts if (match := _NUMERIC.match(text))]
    if any(int(match[1]) > 12 or "." in match[0] for match in numeric):
        return True
    doubtful = [match[0] for match in numeric if int(match[1]) != int(match[2])]
    if doubtful and not any(int(match[2]) > 12 for match in numeric):
        raise ValueError(f"'{doubtful[0]}' may have the day or the month first; write it as YYYY-MM-DD")
    return False


def parse_dates(values: Iterable[object]) -> list[datetime | date]:
    """Each value as a date, or as a datetime where it has a time of day."""
    texts = [str(value).strip() for value in values]
    day_first, parsed = _day_first(texts), []
    for text in texts:
        try:
            # Parts that the text lacks come from the default, so two defaults reveal them.
            first, second = (
                parse(text, default=default, dayfirst=day_first and bool(_NUMERIC.match(text)))
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
            first.utcoffset()  # raises for an offset of a day or more
        except (ValueError, ArithmeticError):
            raise ValueError(f"'{text}' is not a date; write it as YYYY-MM-DD") from None
        if first != second:
            raise ValueError(f"'{text}' lacks a year, a month or a day; write it as YYYY-MM-DD")
        parsed.append(first if _HAS_TIME.search(text) else first.date())
    return parsed


def day_of(moment: datetime | date) -> date:
    return moment.date() if isinstance(moment, datetime) else moment
