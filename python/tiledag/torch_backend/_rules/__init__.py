"""For each of ATen's operators that we take, the Values that it becomes."""
