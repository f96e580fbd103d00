"""The upload rules, and the upload itself."""
