"""Users' containers, the one cell grammar, and the schema."""
