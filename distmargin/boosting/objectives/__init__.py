"""What is learnt: first scores, gradients, the link and the usual metrics."""
