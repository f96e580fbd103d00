"""The torch operators, with their derivatives."""
