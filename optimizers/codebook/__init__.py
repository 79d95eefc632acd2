"""The steps of `CodebookSearch`. Each takes the best codebook so far, and returns it or a better one."""
