"""From a file, a folder or a DataFrame to columns of text and numbers. `source.Source` is the way in."""
