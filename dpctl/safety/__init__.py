"""What a call does to each known plugin family, and whether it may be made."""
