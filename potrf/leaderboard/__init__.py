"""`custom_kernel`. tools/bundle.py joins it, and all that it reaches, into submission.py."""
