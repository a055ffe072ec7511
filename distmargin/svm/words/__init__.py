"""A small SVM on one column of text, whose margins other models take as features."""
