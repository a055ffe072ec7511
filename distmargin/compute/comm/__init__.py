"""The collective, and the messages beneath it."""
