"""What the notations share: buffers of records, tokens, and the arrays that they become."""
