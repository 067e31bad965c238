"""The web console, the HTML report and the text formatting that the command line shares."""
