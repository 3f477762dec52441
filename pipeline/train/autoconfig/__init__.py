"""Measures the data, and chooses a value for each of a recipe's `auto` keys."""
