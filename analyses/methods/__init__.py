"""The analyses. Every module here is loaded by `trialwise.analyses.registry`."""
