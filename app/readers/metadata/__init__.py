"""Sample ids, labels, groups and the join with a labels file."""
