"""Choose the site's libraries that take the place of a wheel's own, under the local policy."""
