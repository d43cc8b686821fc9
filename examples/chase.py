"""From the six MATLAB files of Chase et al., through NWB, to the paper's figures and numbers.

python examples/chase.py FOLDER_OF_THE_MAT_FILES FOLDER [--checks]

`--checks` adds parameter and model recovery, and the predictive checks of Figure 6.
"""

import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from showing import drawn, show

from trialwise import TrialwiseWarning, analyses, converters
from trialwise.analyses import groups, mixed
from trialwise.analyses.figures import panels, styled_figure
from trialwise.analyses.selection import compare_models

EIGHT = "a0b,a0bs,a0bs24,a0bs124,a0bs234,a0bs1234,a0bs1232,aabs1232"
KEYS, PARAMETERS = ["subject", "session"], ["ln_alpha", "ln_beta", "s1", "s2", "s3"]
THIRD = [f"{term}_3" for term in ("intercept", "history", "reward", "reward_repeat", "noreward_repeat")]


def one_row_per_session(fits: analyses.Result, regressions: analyses.Result) -> pd.DataFrame:
    rows = fits.with_fields(fits.table.query("model == 'a0bs1232'"), "cohort", "age", "group")
    terms = regressions.table.drop(columns=["set_size", "n_trials", "aic", "aic_own_rows"]).query(
        "regression <= 3"
    )
    terms = terms.select_dtypes("number").join(terms[KEYS]).pivot_table(index=KEYS, columns="regression")
    rows = rows.join(terms.set_axis([f"{term}_{number}" for term, number in terms], axis=1), on=KEYS)
    number = rows.session.str.rpartition("_")[2].astype(int)
    rows = rows.assign(
        age=rows.age.str[1:-1].astype(float),
        number=number,
        ln_alpha=np.log(rows.alpha_pos.clip(1e-12)),
        ln_beta=np.log(rows.beta.clip(1e-12)),
    )
    return rows.sort_values("number")


def without_outliers(rows: pd.DataFrame) -> pd.DataFrame:
    values = rows.filter(regex=r"_[123]$").join(rows[PARAMETERS]).groupby([rows.cohort, rows.set_size])
    return rows[~(values.transform(lambda own: (own - own.mean()) / own.std(ddof=0)).abs() > 3).any(axis=1)]


def draw_against(rows: pd.DataFrame, x: str, values: list[str], path: Path) -> None:
    with styled_figure() as figure:
        for axes, value in zip(panels(figure, len(values)), values, strict=True):
            for _, own in rows.sort_values(x).groupby("subject"):
                axes.plot(own[x], own[value], ".-", linewidth=0.5, alpha=0.7)
            axes.set(xlabel={"age": "Age (days)"}.get(x, "Session"), ylabel=value)
        figure.savefig(path)


if __name__ == "__main__":
    out = Path(sys.argv[2])
    warnings.simplefilter("ignore", TrialwiseWarning)
    files = converters.convert(sys.argv[1], out / "nwb").files
    fits, regressions = analyses.rl_fit(files, model=EIGHT), analyses.regression(files)
    everything = one_row_per_session(fits, regressions)
    # The shams that the male files repeat carry the id CRANX.
    clean = everything[(everything.duplicate_of == "") | (everything.cohort == "gdx")]
    clean = clean[~clean.subject.str.startswith("CRANX") | (clean.cohort == "gdx")]

    for label, rows in {"as published": everything, "without duplicates and shams": clean}.items():
        print(f"\n# {label.upper()}")
        males = fits.table.merge(rows.query("cohort == 'male' and set_size == 2")[KEYS])
        for evidence, keys in (("authors", KEYS), ("bic", KEYS), ("bic", ["subject"])):
            summary = compare_models(males, evidence, keys)
            show(
                f"Males at set size 2: evidence {evidence}, by {keys[-1]}",
                summary.round(4).astype({"aic": str}),
            )
        published = label == "as published"
        first = rows.groupby(["cohort", "set_size", "subject"]).head(3).query("cohort != 'gdx'")
        means = first.query("set_size == 2").groupby(["cohort", "subject"]).mean(numeric_only=True)
        t = (
            means[["history_1", "back1_1", "back2_1", *THIRD[1:]]]
            .groupby("cohort")
            .agg(lambda own: groups.against_zero(own)["statistic"])
        )
        show("t over mice at set size 2", t)
        kept = without_outliers(first)
        slopes = {
            value: mixed.mixed_model(kept, value, ["age"], within=["cohort", "set_size"]).query(
                "term == 'age'"
            )
            for value in PARAMETERS + THIRD[2:]
        }
        show(
            "Age slopes",
            pd.concat(slopes)
            .drop(columns=["term", "se", "note"])
            .sort_values(["cohort", "set_size"], kind="stable"),
        )
        kept = kept.assign(experience=kept.groupby("subject").age.rank(method="first"))
        slopes = {
            value: mixed.mixed_model(kept, value, ["experience"], within=["cohort"])
            for value in PARAMETERS[2:]
        }
        show(
            "Experience", pd.concat(slopes).query("term == 'experience'").drop(columns=["term", "se", "note"])
        )
        if published:
            drawn(
                replace(fits, table=males, tables={"summary": compare_models(males, "authors", KEYS)}),
                out,
                "6_models",
            )
            for cohort, own in kept.groupby("cohort"):
                draw_against(own.query("set_size == 2"), "age", THIRD, out / f"4_5_regression_{cohort}.png")
                draw_against(
                    own.query("set_size == 2"), "age", PARAMETERS, out / f"7_8_parameters_{cohort}.png"
                )
                draw_against(own, "experience", PARAMETERS, out / f"9_experience_{cohort}.png")
            chosen = [
                path for path in files if path.stem.partition("_data_")[2] in set(first.session.str[5:])
            ]
            curves = drawn(analyses.stimulus_learning(chosen, group="cohort"), out, "2_curves")
            show(
                "Learning curves",
                curves.table.pivot_table("rewarded", ["cohort", "set_size"], "presentation"),
            )
            show("Set size", curves.tables["set_size"])
            drawn(analyses.regression(chosen, group="cohort"), out, "3_regressions")

    print("\n# THE REST")
    intact = regressions.table.merge(everything.query("cohort != 'gdx' and set_size == 2")[KEYS])
    show(
        "Mean AIC of the regressions",
        intact.groupby("regression")[["aic_own_rows", "aic"]].mean().round(2).astype(str),
    )
    operated = (
        everything.query("cohort == 'gdx' and subject != 'CRANX32I-RT'")
        .groupby(["set_size", "subject"])
        .head(3)
    )
    show(
        "Sham less gonadectomy",
        pd.concat({value: mixed.mixed_model(operated, value, ["group"])[1:] for value in PARAMETERS}),
    )
    drawn(
        analyses.rl_fit([path for path in files if "_gdx_" in path.name], model=EIGHT, group="group"),
        out,
        "10_gonadectomy",
    )
    if "--checks" in sys.argv:
        sample = [path for path in files if "_male_ns2_" in path.name]
        recovery = drawn(analyses.rl_recovery(sample, model=EIGHT), out, "recovery")
        show("Recovery", recovery.summary.query("model == 'a0bs1232'"))
        show("Confusion", recovery.tables["confusion"])
        show("Predictive check", drawn(analyses.rl_check(sample, repeats=10), out, "6_checks").summary)
