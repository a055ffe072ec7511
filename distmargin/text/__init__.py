"""From texts to sparse rows of numbers: hashed terms, and their TF-IDF weights."""
