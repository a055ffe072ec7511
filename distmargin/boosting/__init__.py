"""The boosting algorithms, and the loop of rounds that they share."""
