"""Newick, and the NEXUS files that wrap it."""
