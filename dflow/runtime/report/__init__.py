"""What a running graph says of itself: statistics, explanations, and its shape in a trace."""
