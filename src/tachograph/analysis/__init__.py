"""The model that rules and views share. It turns a record into numbers, and writes no sentences."""
