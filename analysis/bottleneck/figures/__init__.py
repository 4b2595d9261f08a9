"""Each analysis's results as pictures, tables and a few sentences."""
