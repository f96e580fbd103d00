"""Around an upload: what the machine lacks, the rules, and the upload itself."""
