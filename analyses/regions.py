"""Brain regions by their Allen acronyms, and the larger areas that they belong to."""

import re

import pandas as pd

from trialwise.session import Session

#: The first pattern that a region matches gives its macro-area.
MACRO_AREAS = {
    "VIS": r"VIS(?!C).*",
    "FC": r"ACA.*|MOs|PL|ILA|ORB.*|FRP",
    "MOp": r"MOp",
    "SS": r"SS[ps].*",
    "RSP": r"RSP.*",
    "CA": r"CA[123]?|DG.*|SUB|ProS|POST|PRE|PAR|ENT.*|HPF",
    "STR": r"CP|ACB|LS[crvX]?|SF|SH|OT|FS|STR",
    "TH": r"LP|LD|LG[dv].*|POL?|VP[LM].*|VAL|VM|MD|MG.*|RT|A[DMV]|CL|CM|PF|Eth|TH",
    "MB": r"MRN|SC.*|APN|PRT|NOT|PAG|SN[rc]|VTA|RN|IC.*|MB",
}
_LAYERED = ("VIS", "FC", "MOp", "SS", "RSP")


def regions_of(session: Session) -> pd.Series:
    """Each unit's region without its cortical layer; empty where it is not known."""
    names = (
        session.units["region"].astype(str)
        if "region" in session.units
        else pd.Series("", session.units.index)
    )
    return names.map({name: _without_layer(name) for name in names.unique()})


def _without_layer(name: str) -> str:
    bare = re.sub(r"(2/3|[1-5]|6[ab]?)$", "", name)
    return (
        "" if name in ("root", "void", "unknown", "nan") else bare if macro_area(bare) in _LAYERED else name
    )


def macro_area(region: str) -> str:
    """A region that is in none of them stands for itself."""
    return next((area for area, pattern in MACRO_AREAS.items() if re.fullmatch(pattern, region)), region)
