"""Detection of the header, the orientation and the measure columns."""
