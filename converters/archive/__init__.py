"""Out to DANDI, through its own client."""
