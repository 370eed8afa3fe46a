"""A detector behind HTTP, with a page to try it on."""
