"""From the containers that users hold to the coded rows that algorithms read."""
