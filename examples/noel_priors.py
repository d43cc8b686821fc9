"""All models of priors on the 18 real IBL mice; then on SIMULATED genotypes, and on a network.

python examples/noel_priors.py FOLDER_OF_THE_MICE FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from showing import drawn, show

from trialwise import analyses, converters, simulation
from trialwise.analyses.selection import compare_models

if __name__ == "__main__":
    out, rng = Path(sys.argv[2]), np.random.default_rng(0)
    mice = converters.convert(
        [p for p in Path(sys.argv[1]).glob("*.csv") if "endtrain" not in p.name],
        out / "mice",
        sex="U",
        age="unknown",
    ).files
    show("Shift between blocks", drawn(analyses.psychometric(mice), out, "1_psychometric").summary.describe())
    causal = drawn(analyses.prior_fit(mice, evidence="cv"), out, "2_priors")
    seeing = analyses.prior_fit(mice, model="exp,exp_bias", current=True).table
    show("Causal priors", causal.summary)
    ten = causal.table.query("model != 'exp_action'")
    show("The paper's ten, causal", compare_models(ten, "cv", ["subject"]))
    show(
        "The paper's ten, with its exponential variant",
        compare_models(pd.concat([ten[~ten.model.isin(seeing.model)], seeing]), "cv", ["subject"]),
    )
    medians = {
        name: own.groupby("model")[["tau", "alpha_plus_beta"]].median().dropna()
        for name, own in (("causal", causal.table), ("current", seeing))
    }
    show("Median parameters", pd.concat(medians))

    # Two wild types share their parameters' distribution. The mutant has three times the pseudo-counts.
    for genotype, counts in {"wild_a": 2, "wild_b": 2, "mutant": 6}.items():
        for number in range(15):
            noise = {
                f"{name}_{side}": size * rng.lognormal(0, 0.2)
                for name, size in (("sigma", 0.12), ("epsilon", 0.1))
                for side in ("left", "right")
            }
            tracking = {
                name: size * rng.lognormal(0, 0.2)
                for name, size in (("tau", 8), ("alpha", counts), ("beta", counts))
            }
            options = {
                "subject": f"{genotype}-{number}",
                "fields": {"genotype": genotype},
                "sessions": 8,
                "trials": 700,
            }
            simulation.observe("biased_blocks", out / "simulated", parameters=noise | tracking, **options)
    fitted = drawn(
        analyses.prior_fit(out / "simulated", model="exp_bias", group="genotype"), out, "2d_simulated"
    )
    show(
        "Simulated α + β (planted: 4, 4 and 12)", fitted.table.groupby("genotype").alpha_plus_beta.describe()
    )
    show("Contrasts", fitted.contrast("alpha_plus_beta"))
    few = sorted((out / "simulated").glob("*-[0-2]_*.nwb"))
    recovered = drawn(analyses.prior_recovery(few, model="fixed,cp,exp_bias,exp_action"), out, "recovery")
    show("Model recovery", recovered.tables["confusion"])

    network = simulation.train("biased_blocks", out / "network")
    show("The network's shift", drawn(analyses.psychometric(network), out, "network").summary)
    show("The network's priors", analyses.prior_fit(network, evidence="cv").summary)
