"""--test: install a package where its build machine cannot help, and ask the real loader."""
