"""From a table to the features that a machine is solved on: columns, or kernels on landmarks."""
