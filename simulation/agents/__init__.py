"""Models of learning and of priors, which play tasks and whose likelihoods the analyses fit."""
