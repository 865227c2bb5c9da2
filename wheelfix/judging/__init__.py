"""Apply the rules to a package, and weigh what they find."""
