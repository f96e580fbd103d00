"""The host side of the kernels. tools/bundle.py joins these modules into submission.py."""
