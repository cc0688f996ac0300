"""What the commands do: run, export, explain, check a model, and time operators."""
