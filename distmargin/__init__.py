"""Multi-class margin classifiers on a laptop or a cluster."""
