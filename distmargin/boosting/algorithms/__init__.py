"""GentleBoost, the AdaBoosts and MarginBoost, each as its paper has it."""
