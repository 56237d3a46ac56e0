"""What runs at each call of a compiled graph."""
