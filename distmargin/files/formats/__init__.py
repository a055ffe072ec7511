"""One reader for each format. They all yield batches of Arrow columns."""
