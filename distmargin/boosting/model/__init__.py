"""The fitted model, its codec and its explanations."""
