"""One reader per format. Each turns files into the records of `trialwise.converters.records`."""
