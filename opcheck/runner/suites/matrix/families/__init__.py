"""The declarations of valid inputs, one module for each family of operators. All are imported on first use."""
