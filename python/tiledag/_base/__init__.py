"""What all the other parts share: dtypes, programs, and what they ask of other libraries."""
