"""Tables, figures and pages as the terminal, a browser, a paper and a spreadsheet want them."""
