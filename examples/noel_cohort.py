"""Figures 4 to 8 of Noel et al. on a SYNTHETIC cohort, and how often drift passes for prior coding.

python examples/noel_cohort.py FOLDER

Planted in the mutant: prior coding moves from VISp to MOs and leans to troughs, MOs and the pupil lose their response
to unexpected stimuli, and α + β is three times as large. The cohort says nothing about mice.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from showing import drawn, show

from trialwise import analyses, simulation

NOISE = {"sigma_left": 0.1, "sigma_right": 0.1, "epsilon_left": 0.05, "epsilon_right": 0.05, "tau": 8}
SHAPES = [{"prior": 0.25}, {"prior": -0.25}, {"deviation": 0.2}, {"deviation": -0.2}]
N_MICE, N_UNITS = 6, 12


def units_of(mutant: bool, rng: np.random.Generator) -> list[dict]:
    units = []
    for region in ("VISp", "MOs"):
        n_tuned = 8 if (region == "MOs") == mutant else 2
        for number in range(N_UNITS):
            own = {
                "region": region,
                "rate": rng.uniform(8, 20),
                "stimulus": rng.uniform(0.8, 1.4),
                "choice": rng.normal(0, 0.5),
            }
            own |= {
                "movement": rng.normal(0, 0.3),
                "drift": 0.1,
                "surprise": 0.7 * (region == "MOs" and not mutant),
            }
            units.append(
                own
                | (
                    SHAPES[rng.choice(4, p=[0.2, 0.2, 0.5, 0.1] if mutant else None)]
                    if number < n_tuned
                    else {}
                )
            )
    return units


def error_rates(folder: Path) -> pd.DataFrame:
    tables, cases = (
        [],
        [{"drift": 0.2}] * 25 + [{"drift": 0.2, "prior": 0.05}, {"drift": 0.2, "prior": 0.1}] * 5,
    )
    for seed in range(40):
        path = simulation.synthetic_session(
            folder / f"{seed}.nwb",
            cases,
            parameters=NOISE | {"alpha": 2, "beta": 2},
            seed=seed,
            overwrite=True,
        )
        analyses.prior_fit(path, model="exp_bias", starts=2).save()
        table = analyses.gam(path, terms="smooth(prior_exp_bias)", bin_size=0.25, jobs=1).table
        tables.append(table.assign(gain=[cases[unit].get("prior", 0) for unit in table.unit]))
    p = pd.concat(tables).set_index("gain")[["p", "p_plain"]]
    return pd.concat(
        {alpha: (p <= alpha).groupby("gain").mean() for alpha in (0.05, 0.01, 0.001)}, names=["alpha"]
    )


if __name__ == "__main__":
    out, rng = Path(sys.argv[1]), np.random.default_rng(0)
    cohort, genotype = out / "nwb", {"group": "genotype"}
    for number in range(2 * N_MICE):
        mutant = number >= N_MICE
        observer, facts = (
            NOISE | dict.fromkeys(("alpha", "beta"), 6 if mutant else 2),
            {"genotype": "mutant" if mutant else "wild"},
        )
        options = {
            "pupil_surprise": 1 - mutant,
            "config": {"subject": facts},
            "seed": number,
            "trials": 800,
            "overwrite": True,
        }
        simulation.synthetic_session(
            cohort / f"synthetic-{number}.nwb", units_of(mutant, rng), parameters=observer, **options
        )
    analyses.prior_fit(cohort, model="exp_bias").save()
    (
        demixed := drawn(
            analyses.dpca(cohort, per_region=True, smooth=0.01, causal=True, **genotype), out, "4_dpca"
        )
    ).save()
    show(
        "Variance of the prior's part",
        demixed.table.query("part == 'prior_exp_bias'").pivot_table(["variance", "null"], "area", "genotype"),
    )
    drawn(analyses.gam(cohort, bin_size=0.02), out, "5b_gam").save()
    analyses.gam(cohort, bin_size=0.02, by="prior", null="plain").save("gam_blocks")
    show(
        "Coding (planted: 8 and 2 of 12)",
        drawn(analyses.coding(cohort, **genotype), out, "5d_coding").summary,
    )
    shapes = drawn(analyses.tuning_shapes(cohort, **genotype), out, "6_shapes")
    show(f"Shapes, in {shapes.parameters['clusters']} clusters", shapes.summary)
    show("Prediction errors", drawn(analyses.prediction_errors(cohort, **genotype), out, "7_errors").summary)
    features = ["FC_surprise", "VIS_surprise", "FC_fraction_tuned", "VIS_fraction_tuned"]
    show(
        "α + β on four features",
        drawn(analyses.prior_regression(cohort, features=features), out, "8_regression").summary,
    )
    show("α + β on surprise in FC alone", analyses.prior_regression(cohort, features=features[:1]).summary)
    show(
        "Coupling (none is planted)",
        drawn(analyses.coupling_stability(cohort, **genotype), out, "coupling").summary,
    )
    show("Pupil", drawn(analyses.pupil(cohort, **genotype), out, "pupil").summary.query("abs(stimulus) == 1"))
    show("Share significant among drifting units, by their gain on the prior", error_rates(out / "drift"))
