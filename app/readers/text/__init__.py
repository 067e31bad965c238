"""The tokenizer that all text formats share."""
