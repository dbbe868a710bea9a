"""What a fitted site leads one to expect, in the forms that estimating and locating work with."""
