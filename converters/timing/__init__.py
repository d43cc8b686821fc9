"""Putting every device on the session's clock."""
