"""What the fitters return."""
