"""Looking at a tape, and checking a derivative."""
