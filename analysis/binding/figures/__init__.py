"""Turns the results of each analysis into figures, tables and a short summary."""
