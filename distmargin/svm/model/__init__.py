"""The fitted machines, their explanations and their codec."""
