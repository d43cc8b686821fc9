"""The ndx-curriculum schema and the built-in task files."""
