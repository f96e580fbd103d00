"""What an entry is run on: cases, their files, the hard inputs and the problem's own files."""
