"""Truncation for any model: answers with some units erased bound the answer to the whole row."""
