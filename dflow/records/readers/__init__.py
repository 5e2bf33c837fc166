"""A reader for each format. Each gives the records of one file, in blocks."""
