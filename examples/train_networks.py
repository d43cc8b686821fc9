"""Train the 45 networks of Bowler et al. and the 6 seeded ones, with consecutive seeds and none discarded.

python examples/train_networks.py [FOLDER]

It takes about an hour on two cores, and resumes if it is interrupted. examples/networks holds what it wrote.
"""

import sys
from pathlib import Path

from trialwise import simulation

GROUPS = {"standard": 12, "none": 12, "sl_only": 10, "ls_only": 11}
N_SEEDED = 6

if __name__ == "__main__":
    folder, seed, files = Path(sys.argv[1] if sys.argv[1:] else "networks"), 0, {}
    for curriculum, count in GROUPS.items():
        options = {"curriculum": curriculum, "seeds": count, "first_seed": seed}
        files[curriculum] = simulation.train("tdnms", folder, weights_only=True, **options)
        seed += count
    shaped = [simulation.load_network(path).weights["w_rec"] for path in files["standard"]]
    targets = simulation.mean_leading_eigenvalues(shaped).round(4)
    options = {"curriculum": "none", "seeds": N_SEEDED, "first_seed": seed, "eigenvalues": targets}
    simulation.train("tdnms", folder, weights_only=True, **options)
    print(f"Trained {seed + N_SEEDED} networks in {folder}. The seeded ones were given {targets}.")
