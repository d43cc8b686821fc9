"""The built-in task files."""
