"""The generalised additive model of units: its terms, design, fit and tests."""
