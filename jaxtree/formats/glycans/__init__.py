"""The notations for glycans."""
