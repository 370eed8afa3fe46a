"""Detection over very many pictures, on Ray Data."""
