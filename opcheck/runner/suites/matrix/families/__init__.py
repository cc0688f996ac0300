"""The declarations of valid inputs, one module for each family of operators, all imported on first use."""
