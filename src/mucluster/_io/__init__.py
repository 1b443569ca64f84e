"""The only code that knows MuData and files: views in, results out, the stored format and its migration."""
