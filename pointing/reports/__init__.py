"""Tables, figures and the HTML report. Each is a function of results that are already computed."""
