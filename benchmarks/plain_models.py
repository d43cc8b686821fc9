"""Two papers' likelihoods as one would first write them. The benchmarks time them, and tests check against them."""

import math

import numpy as np
from scipy import stats


def learner_nll(trials, alpha_pos, alpha_neg, beta, s1, s2, s3, s4, forget):
    """`trials` is a list of (stimulus, choice or -1, reward)."""
    q = [[0.5, 0.5] for _ in range(max(trial[0] for trial in trials) + 1)]
    total, last = 0.0, (0, -1, 0)
    for trial in trials:
        odor, choice, reward = trial
        if choice >= 0:
            lead = q[odor][choice] - q[odor][1 - choice]
            if last[1] >= 0:
                bias = (s4 if last[2] else s3) if odor == last[0] else (s2 if last[2] else s1)
                lead += bias if choice == last[1] else -bias
            total += math.log1p(math.exp(-beta * lead))
            learned = q[odor][choice] + (alpha_pos if reward else alpha_neg) * (reward - q[odor][choice])
            if forget:
                q = [[value + forget * (0.5 - value) for value in pair] for pair in q]
            q[odor][choice] = learned
        last = trial
    return total


def change_point_priors(sides, unbiased, p_low, p_high, tau, r_min):
    """One session, where a side is 1 for left."""
    lengths, chances = np.arange(1, 101), np.array([p_low, p_high, 0.5])
    weights = np.exp(-lengths / tau) * np.clip(lengths + 1 - r_min, 0, 1)
    hazard, belief, priors = weights / weights[::-1].cumsum()[::-1], np.zeros((3, 100)), []
    belief[:, 0] = (0, 0, 1) if unbiased else (0.5, 0.5, 0)
    for side in sides:
        priors.append(chances @ belief.sum(axis=1))
        belief *= (chances if side else 1 - chances)[:, None]
        belief /= belief.sum()
        low, high, even = belief @ hazard
        belief[:, 1:] = (belief * (1 - hazard))[:, :-1]
        belief[:, 0] = high + even / 2, low + even / 2, 0
    return np.array(priors)


def exponential_priors(sides, tau, alpha, beta):
    kernel = np.r_[0, np.exp(-np.arange(101) / tau)]
    lefts, rights = (np.convolve(sides == side, kernel)[: len(sides)] for side in (1, 0))
    total = lefts + rights + alpha + beta
    return np.divide(lefts + alpha, total, out=np.full(len(sides), 0.5), where=total > 0).clip(0.01, 0.99)


def left_chances(stimuli, priors, sigma_left, sigma_right, epsilon_left, epsilon_right, n_points=2001):
    """The indicator of a left choice, integrated over a grid of measurements."""
    x, levels = np.linspace(-1, 1, n_points), np.unique(np.r_[stimuli, -stimuli])
    left_share = (1 - np.sign(levels[:, None])) / 2
    sigmas = np.sqrt(left_share * sigma_left**2 + (1 - left_share) * sigma_right**2)
    epsilons = left_share * epsilon_left + (1 - left_share) * epsilon_right
    curves = np.exp(-0.5 * ((x - levels[:, None]) / sigmas) ** 2) / sigmas / np.sqrt(2 * np.pi)
    curves /= np.diff(stats.norm.cdf((np.array([-1, 1]) - levels[:, None]) / sigmas))
    left = (1 - epsilon_left) * curves[levels <= 0].mean(axis=0) + epsilon_left / 2 + 1e-300
    right = (1 - epsilon_right) * curves[levels >= 0].mean(axis=0) + epsilon_right / 2 + 1e-300
    masses = ((1 - epsilons) * curves + epsilons / 2) * np.r_[0.5, np.ones(n_points - 2), 0.5]
    order = np.argsort(np.log(right / left))
    below = np.c_[np.zeros(len(levels)), masses[:, order].cumsum(axis=1) / masses.sum(axis=1)[:, None]]
    chances = below[
        np.searchsorted(levels, stimuli),
        np.searchsorted(np.log(right / left)[order], np.log(priors / (1 - priors))),
    ]
    return 5e-5 + (1 - 1e-4) * chances
