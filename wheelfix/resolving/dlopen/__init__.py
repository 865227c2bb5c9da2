"""Work out which libraries are opened at run time, by binaries or by Python source."""
