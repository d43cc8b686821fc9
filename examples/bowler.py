"""Figures 1 to 5 and 7c of Bowler et al., from the networks in examples/networks. It takes about five minutes.

python examples/bowler.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from showing import drawn, show

from trialwise import analyses, converters
from trialwise.analyses import groups


def by_group(result: analyses.Result, value: str, table: str | None = None, where: str | None = None) -> None:
    rows = result.with_fields(result.named(table), "group")
    rows = rows.query(where) if where else rows
    show(f"{result.name}: {value} {where or ''}", groups.describe(rows, value, ["group"]))
    show("Against standard", groups.contrast(rows, value, "group").query("second == 'standard'"))


if __name__ == "__main__":
    out = Path(sys.argv[1])
    converters.convert(Path(__file__).parent / "networks", out / "nwb")
    final = sorted((out / "nwb").glob("*full_task.nwb"))
    named = {
        name: [path for path in final if path.name.startswith(f"{name}-")]
        for name in ("none", "standard", "sl_only")
    }
    two, three = named["none"] + named["standard"], [path for own in named.values() for path in own]

    ranking = drawn(analyses.rank_curricula(final, group="group"), out, "1c_3g_5h_curricula")
    show("Final validation MSE", ranking.summary)
    show(
        "The paper's tests",
        groups.contrast(ranking.table.query("group != 'none_seeded'"), "mse", "group", pooled=True),
    )
    show(
        "Seeded against unshaped",
        groups.contrast(
            ranking.table[ranking.table.group.str.startswith("none")], "mse", "group", pooled=True
        ),
    )
    show(
        "At block 300",
        ranking.tables["curves"].query("block == 300").groupby("curriculum").mse.agg(["mean", "std"]),
    )
    for threshold in ("test", "held-out"):
        robust = drawn(
            analyses.robustness(two, threshold=threshold, group="group"), out, f"1j_4h_7c_{threshold}"
        )
        show(
            f"Accuracy, threshold from {threshold} trials",
            100 * robust.table.pivot_table("accuracy", ["test", "level"], "group").T.stack(0).round(3),
        )
    show(
        "Probes",
        robust.table.query("test == 'probes'").pivot_table(["response", "peak"], "condition", "group"),
    )
    show(
        "The ambiguous cue",
        robust.table.query("test == 'ambiguous'").pivot_table("response", "level", "group"),
    )
    crossing = (
        robust.table.query("test == 'morph' and response > 0")
        .groupby(["group", "condition", "subject"])["level"]
        .min()
    )
    show("The shortest cue that draws a response", crossing.groupby(["group", "condition"]).describe())
    drawn(analyses.tuning([two[0], two[-1]], sort_by="LS"), out, "1f_tuning")

    by_group(drawn(analyses.dimensionality(three, group="group"), out, "2a_dimensionality"), "variance_top3")
    last = named["standard"][0]
    drawn(
        analyses.dimensionality(
            [last, last.with_name(last.name.replace("full_task", "shaping_3"))], space=last
        ),
        out,
        "2a_shaping",
    )
    by_group(drawn(analyses.tangling(three, trials=60, group="group"), out, "2c_tangling"), "tangling")
    decoded = drawn(analyses.decode_time(three, group="group"), out, "2d_decoding")
    for context in ("within", "across"):
        by_group(decoded, context, "summary")
    show(
        "The paper's pooled tests",
        decoded.contrast("error", pooled=True).query("first == 'none' and second == 'standard'"),
    )

    weights = drawn(analyses.connectivity(two, sort_by="LS", group="group"), out, "3a_connectivity").table
    show(
        "Mean weight by distance in the sequence",
        weights.groupby(["group", np.digitize(weights.lag.abs(), [1, 16, 48, 80])]).weight.mean().unstack(),
    )
    spectrum = drawn(analyses.eigenspectrum(final, group="group"), out, "3d_eigenspectrum").table
    show("Leading eigenvalues", spectrum.query("rank <= 4").pivot_table(["real", "imag"], "group", "rank"))
    show("Classifier", drawn(analyses.classify_history(two), out, "3f_classifier").summary)

    shaped = sorted((out / "nwb").glob("*shaping_3.nwb"))
    for files in (final, shaped):
        points = drawn(analyses.fixed_points(files, group="group"), out, f"4a_{files[0].stem[-9:]}")
        summary = points.with_fields(points.summary, "group").assign(cycling=lambda own: own.n_cycles > 0)
        show(
            "Cycles",
            summary.groupby(["input", "group"]).agg(
                {"cycling": "sum", "period": ["min", "max"], "n_unsettled": "sum"}
            ),
        )
        if files is final:
            by_group(points, "directional_bias", "summary", "input == 'none'")
            by_group(points, "pc3_offset", "summary", "input == 'odor'")
    by_group(analyses.fixed_points(two, tolerance=6.4e-5), "pc3_offset", "summary", "input == 'odor'")
