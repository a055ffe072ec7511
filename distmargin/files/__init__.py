"""Reading users' files, and writing predictions. Messages name the command line's options."""
