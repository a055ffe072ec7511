"""One fit: the ranks' program, its events and the driver's record of them."""
