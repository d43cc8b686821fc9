"""The additive model against mgcv::bam, at the size of Noel et al. and at two others. Needs R, mgcv and OpenBLAS."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import call, once, process, trialwise

import trialwise as tw
from trialwise import analyses, simulation
from trialwise.analyses.encoding import fit, terms, units

# Both get the same columns and penalties, so that the fitted rates can be compared. At its default tolerance
# bam can cycle between three fits for minutes, so it gets a looser one.
BAM = """
suppressMessages(library(mgcv)); folder <- commandArgs(TRUE)[1]
load <- function(name, n) readBin(file.path(folder, name), "double", n, size = 4)
sizes <- scan(file.path(folder, "sizes"), quiet = TRUE); n <- sizes[1]; sizes <- sizes[-1]; p <- sum(sizes)
X <- matrix(load("x", n * p), n, p); roughness <- load("roughness", p)
data <- list(y = load("y", n)); penalties <- list(); ends <- cumsum(sizes)
for (i in seq_along(sizes)) {
  own <- (ends[i] - sizes[i] + 1):ends[i]
  for (part in split(own, roughness[own] > 0)) {
    name <- paste0("x", part[1]); data[[name]] <- X[, part, drop = FALSE]
    penalties[[name]] <- list(diag(ifelse(roughness[part] > 0, roughness[part], 1), length(part)))
  }
}
rm(X)
formula <- reformulate(names(penalties), "y"); control <- list(epsilon = 1e-3)
seconds <- system.time(model <- bam(formula, poisson, data, paraPen = penalties, control = control))[3]
writeBin(as.numeric(model$linear.predictors), file.path(folder, "eta"), size = 4); cat(seconds)
"""
OBSERVER = {"sigma_left": 0.1, "sigma_right": 0.1, "epsilon_left": 0.05, "epsilon_right": 0.05, "tau": 8}
SMALL = [
    "kernel(stimulus_time)",
    "kernel(movement_time, by=choice)",
    "smooth(prior_exp_bias)",
    "pcs(pose, count=4)",
    "history",
    "coupling",
]


def session(folder: Path, n_units: int, n_trials: int) -> Path:
    rng = np.random.default_rng(n_units)
    tuning = {
        name: rng.normal(0, size, n_units)
        for name, size in {"stimulus": 1, "choice": 0.7, "prior": 0.15, "movement": 0.3}.items()
    }
    rates = np.r_[10, rng.lognormal(1.8, 0.6, n_units - 1)]
    path = simulation.synthetic_session(
        folder / f"{n_units}.nwb", tuning | {"rate": rates}, parameters=OBSERVER, trials=n_trials
    )
    analyses.prior_fit(path, model="exp_bias", starts=2).save()
    return path


def region(path: Path, model: list[str] | None, n_null: int) -> units.Region:
    """Without held-out trials, so that every bin is fitted."""
    with tw.open(path) as own:
        declared = tuple(map(terms.declared, model or terms.preset(own, "stimulus_time", (-0.5, 1.5))))
        shared = (
            tuple(own.units.index),
            tuple(own.trials.index),
            declared,
            "stimulus_time",
            (-0.5, 1.505),
            0.005,
        )
    return units.Region(units.Job(path, "", *shared, 0, 0.001, n_null, 0))


def bam(own: units.Region, folder: Path) -> tuple[float, float]:
    """Its seconds on one thread, and the RMS difference of its log rates from ours, for the first unit."""
    design, y = own.shared[0], own.activity[0]
    rows = np.empty((*design.shape, design.size), np.float32)
    for trial, out in enumerate(rows):
        design.rows(trial, out)
    for name, values in {
        "x": rows.reshape(-1, design.size).T[1:],
        "y": y,
        "roughness": np.concatenate([t.roughness for t in design.terms]),
    }.items():
        np.ascontiguousarray(values, np.float32).tofile(folder / name)
    np.savetxt(folder / "sizes", [y.size, *(len(term.roughness) for term in design.terms)], "%d")
    (folder / "bam.R").write_text(BAM)
    seconds = float(
        subprocess.run(
            ["Rscript", folder / "bam.R", folder],
            stdout=subprocess.PIPE,
            check=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        ).stdout
    )
    ours = fit.fit_poisson(design, y.astype(float), own.fitted).predictor.ravel()
    return seconds, float(np.sqrt(np.mean((ours - np.fromfile(folder / "eta", np.float32)) ** 2)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, tw.work.one_blas_thread():
        folder = Path(temporary)
        for n_units, n_trials, model, n_timed in (
            (2, 150, SMALL, 2),
            (30, 661, None, 5),
            (150, 661, None, 1),
        ):
            path = session(folder, n_units, n_trials)
            start, own = time.perf_counter(), region(path, model, 0)
            size, set_up = own.shared[0].size, time.perf_counter() - start
            own.unit(1) if n_units < 150 else None
            seconds = np.mean([once(own.unit, unit) for unit in range(n_timed)]) + set_up / n_units
            print(
                f"{own.activity[0].size:,} bins x {size}, {n_units} units: {seconds:.2f} s per unit, with its "
                f"share of {set_up:.1f} s of set-up",
                flush=True,
            )
            memory = process(trialwise("analyze", "gam", path, "--units", 0, "--jobs", 1))[1]
            print(f"  one unit from the command line: {memory:.0f} MB", flush=True)
            if n_units == 30:
                extra, safe = (
                    once(region, path, model, 1999) - once(region, path, model, 0),
                    region(path, model, 1999),
                )
                fitted = fit.fit_poisson(safe.shared[0], y := safe.activity[0].astype(float), safe.fitted)
                each = call(lambda safe=safe, fitted=fitted, y=y: safe.slow_p(fitted, y))
                print(
                    f"  the null of 1,999 pseudo-sessions: {each:.3f} s per unit, and {extra:.2f} s per region",
                    flush=True,
                )
            if n_units < 150:
                peer, difference = bam(own, folder)
                print(
                    f"  bam {peer:.1f} s, {peer / seconds:.0f}x; log rates differ by {difference:.4f} RMS",
                    flush=True,
                )
