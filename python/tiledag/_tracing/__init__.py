"""Stand-ins for a call's arrays and numbers, and the graph and the prelude that they record."""
