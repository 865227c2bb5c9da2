"""Windows: PE files, the DLL search order, and where copies must go to be found."""
