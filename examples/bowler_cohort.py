"""The pipeline of Figure 6 of Bowler et al. on a SYNTHETIC cohort, whose spikes are drawn from trained networks.

python examples/bowler_cohort.py FOLDER

It shows that the analyses run and find a planted difference. It says nothing about mice.
"""

import sys
from pathlib import Path

import numpy as np
from showing import drawn, show

from trialwise import analyses, converters, simulation
from trialwise.simulation.rnn.recording import network_log

if __name__ == "__main__":
    out, rng = Path(sys.argv[1]), np.random.default_rng(0)
    for group, seeds in {"standard": range(6), "sl_only": range(24, 30)}.items():
        for seed in seeds:
            # More input noise than in training, so that there are errors.
            log = network_log(
                simulation.load_network(Path(__file__).parent / f"networks/{group}-{seed}_full_task.npz"),
                input_noise=0.6,
            )
            counts = rng.poisson(0.1 * 5 * np.exp(2 * log.rates.values[:, :96].T))
            trains = [0.1 * (np.repeat(np.arange(len(own)), own) + rng.random(own.sum())) for own in counts]
            options = {
                "simulated": "Poisson spikes from a network",
                "task": "tdnms",
                "config": {"subject": {"group": group}},
            }
            converters.convert_spikes(
                trains, log.trials, out / f"nwb/synthetic-{seed}.nwb", overwrite=True, **options
            )

    cohort, shared = out / "nwb", {"group": "group", "smooth": 2, "normalize": "trial"}
    show(
        "Performance",
        drawn(analyses.performance(cohort, group="group"), out, "6b").contrast("fraction_correct"),
    )
    drawn(analyses.psth(min(cohort.iterdir())), out, "6e")
    decoded = drawn(analyses.decode_time(cohort, bin_size=0.5, resolution=0.5, **shared), out, "6f_to_6i")
    show("Across less within", decoded.contrast("difference", table="summary"))
    show(
        "Error by outcome",
        decoded.mixed_model("error", ["group", "outcome"], table="trials").query("context == 'across'"),
    )
    pooled = drawn(
        analyses.pseudo_population(
            cohort, bin_size=0.5, smooth=1, window=(2, 18), reliability=0.25, group="group"
        ),
        out,
        "6j",
    )
    show("Top three components, with splits as samples", pooled.contrast("variance_top3", pooled=True))
    tangled = drawn(
        analyses.tangling(cohort, where="outcome!=false_alarm", trials=25, components=8, **shared),
        out,
        "ed9e",
    )
    show("Tangling", tangled.contrast("tangling"))
    networks = [
        Path(__file__).parent / f"networks/{name}_full_task.npz"
        for name in ("standard-0", "standard-7", "none-12", "sl_only-24")
    ]
    alike = analyses.compare(
        [cohort / "synthetic-0.nwb", *converters.convert(networks, out / "networks").files]
    )
    show(
        "Which network is most like the first subject, which came from standard-0",
        drawn(alike, out, "compare").table.query("measure == 'cka'"),
    )
