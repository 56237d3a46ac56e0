"""Other libraries' arrays: what each is, and how it becomes one that _core can read."""
