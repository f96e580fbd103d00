"""The host side of TRSM, POTRS, POTRI and POSV, and of the products that their derivatives need."""
