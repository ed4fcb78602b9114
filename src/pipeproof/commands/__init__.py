"""One function for each command: a subject and settings in, a result out."""
