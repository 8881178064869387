"""What marks a concept in a frame: colour rules and annotations."""
