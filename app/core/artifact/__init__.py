"""The trained model, its predict pipeline and its file format."""
