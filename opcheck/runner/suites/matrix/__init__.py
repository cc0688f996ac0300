"""The matrix suite: generated cases for every operator version and dtype."""
