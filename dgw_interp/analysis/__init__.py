"""A subject and a split go in; a result that holds its numbers comes out."""
