"""How the examples print a table and keep a figure."""

from pathlib import Path

import pandas as pd

from trialwise.analyses import Result


def show(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n## {title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)


def drawn(result: Result, folder: Path, name: str) -> Result:
    result.to_figure(folder / f"{name}.png", overwrite=True)
    return result
