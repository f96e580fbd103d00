"""The host side of POTRF: configs, the choice among them, plans, workspace and panel GEMMs."""
