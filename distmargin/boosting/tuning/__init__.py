"""The tuner, which gives each "auto" its value."""
