"""What Mirach is measured against."""
